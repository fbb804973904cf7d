package servers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"syscall"
)

var natsSoftware = software{"NATS", "nats-server", "nats:2-alpine", "NATS 2.11 or later"}

var natsRecipe = recipe{software: natsSoftware, sizes: []int{1, 3}, start: startNATS, leads: natsLeads}

// startNATS gives the account the permissions that Options.Settings may put in the variable RIGHTS.
func startNATS(ctx context.Context, s *Store) error {
	s.Nodes = s.newNodes("nats", s.options.Nodes)
	var routes []string
	for _, n := range s.Nodes {
		n.spec.peerAddr, n.monitor = address(s.ports.take()), address(s.ports.take())
		routes = append(routes, strconv.Quote("nats://"+n.spec.peerAddr))
	}
	for _, n := range s.Nodes {
		config := append([]string{
			"server_name: " + n.name,
			fmt.Sprintf("listen: %q", n.Addr),
			fmt.Sprintf("http: %q", n.monitor),
			fmt.Sprintf("jetstream { store_dir: %q }", n.dataDir()),
			"RIGHTS = {}",
		}, s.options.Settings...)
		if len(s.Nodes) > 1 {
			config = append(config, fmt.Sprintf("cluster { name: locks, listen: %q, routes: [%s] }", n.spec.peerAddr, strings.Join(routes, ", ")))
		}
		if s.options.Auth {
			config = append(config, fmt.Sprintf("authorization { users: [{ user: %q, password: %q, permissions: $RIGHTS }] }", s.User, s.Password))
		} else {
			config = append(config, "authorization { default_permissions: $RIGHTS }")
		}
		if s.options.TLS {
			config = append(config, fmt.Sprintf("tls { ca_file: %q, cert_file: %q, key_file: %q, verify: true }", s.CA, s.server.certFile, s.server.keyFile))
		}
		n.spec.files = map[string]string{"nats.conf": lines(config...)}
		n.spec.argv = []string{"nats-server", "--config", n.path("nats.conf")}
		n.spec.ready = func(ctx context.Context) error { return natsMonitor(ctx, n, "/healthz").err }
	}
	return launch(ctx, s.Nodes)
}

func natsMonitor(ctx context.Context, n *Node, path string) reply {
	return (&Node{store: &Store{}, Addr: n.monitor}).request(ctx, http.MethodGet, path, "", nil)
}

// natsLeads looks for the leader of the first stream, or of the cluster while that has none.
func natsLeads(ctx context.Context, n *Node) error {
	type group struct{ Leader string }
	var state struct {
		Meta     group `json:"meta_cluster"`
		Accounts []struct {
			Streams []struct{ Cluster group } `json:"stream_detail"`
		} `json:"account_details"`
	}
	r := natsMonitor(ctx, n, "/jsz?streams=true")
	if err := errors.Join(r.err, json.Unmarshal([]byte(r.text), &state)); err != nil || len(n.store.Nodes) == 1 {
		return err
	}
	leader := state.Meta.Leader
	for _, account := range state.Accounts {
		if len(account.Streams) > 0 {
			leader = account.Streams[0].Cluster.Leader
		}
	}
	if leader != n.name {
		return fmt.Errorf("the leader is %q", leader)
	}
	return nil
}

// SetNATSPassword changes the account's password in each server's config, and has that reloaded.
func (s *Store) SetNATSPassword(password string) error {
	for _, n := range s.Nodes {
		current, err := n.current()
		if err != nil {
			return err
		}
		config := strings.ReplaceAll(n.spec.files["nats.conf"], strconv.Quote(s.Password), strconv.Quote(password))
		if err := errors.Join(os.WriteFile(n.path("nats.conf"), []byte(config), 0o600), current.signal(syscall.SIGHUP)); err != nil {
			return err
		}
	}
	return nil
}
