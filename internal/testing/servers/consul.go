package servers

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var consulSoftware = software{"CONSUL", "consul", "hashicorp/consul:1.21", "Consul 1.7 or later"}

var consulRecipe = recipe{software: consulSoftware, sizes: []int{1, 3}, start: startConsul, leads: consulLeads, settled: consulSettled}

func startConsul(ctx context.Context, s *Store) error {
	if s.options.Auth {
		s.User, s.Password = "", newUUID()
	}
	closedPorts, err := consulClosedPorts(ctx, s)
	if err != nil {
		return err
	}
	s.Nodes, s.Agents = s.newNodes("consul", s.options.Nodes), s.newNodes("agent", s.options.Agents)
	all := slices.Concat(s.Nodes, s.Agents)
	gossipPorts := make([]int, len(all))
	for i := range all {
		gossipPorts[i] = s.ports.take()
	}
	var join []string
	for i := range s.Nodes {
		join = append(join, strconv.Quote(address(gossipPorts[i])))
	}
	for i, n := range all {
		raftPort := s.ports.take()
		httpPort, httpsPort := n.port, -1
		if s.options.TLS {
			httpPort, httpsPort = -1, n.port
		}
		config := append(consulConfig(n), fmt.Sprintf("ports { http = %d, https = %d, server = %d, serf_lan = %d, %s }",
			httpPort, httpsPort, raftPort, gossipPorts[i], closedPorts))
		isServer := i < len(s.Nodes)
		if len(s.Nodes) > 1 || !isServer {
			config = append(config, "retry_join = ["+strings.Join(join, ", ")+"]", `retry_interval = "200ms"`)
		}
		// Consul merges its files in order, so a setting in the second replaces one in the first.
		n.spec.files = map[string]string{"consul.hcl": lines(config...), "settings.hcl": lines(s.options.Settings...)}
		n.spec.argv = []string{"consul", "agent", "-config-file=" + n.path("consul.hcl"), "-config-file=" + n.path("settings.hcl")}
		switch {
		case !isServer:
			n.spec.argv = append(n.spec.argv, "-data-dir="+n.dataDir())
		case len(s.Nodes) > 1 || s.options.Durable:
			n.spec.argv = append(n.spec.argv, "-server", "-data-dir="+n.dataDir(), fmt.Sprintf("-bootstrap-expect=%d", len(s.Nodes)))
		default:
			n.spec.argv = append(n.spec.argv, "-dev")
		}
		if isServer {
			n.spec.peerAddr = address(raftPort)
		}
		// Version 1.7 can log a signal as caught, and then go on running.
		n.spec.repeatStopAfter = 10 * time.Second
		// If a peer joins a node of version 1.7 in the moment before that has announced itself,
		// the node's gossip hangs for good.
		n.spec.startsAlone = true
		n.spec.ready = func(ctx context.Context) error { return consulReady(ctx, n) }
	}
	return launch(ctx, all)
}

// consulConfig uses the old names of settings, which new versions still accept.
func consulConfig(n *Node) []string {
	config := []string{
		fmt.Sprintf("node_name = %q", n.name),
		fmt.Sprintf("node_id = %q", newUUID()), // kept over a Wipe, so that the node can rejoin
		fmt.Sprintf("bind_addr = %q", loopback),
		fmt.Sprintf("client_addr = %q", loopback),
		`log_level = "info"`,
		`session_ttl_min = "1s"`,
		"disable_update_check = true",
		"performance { raft_multiplier = 1 }",
		`autopilot { server_stabilization_time = "1s" }`,
	}
	s := n.store
	if s.options.TLS {
		config = append(config,
			"verify_incoming_https = true",
			fmt.Sprintf("ca_file = %q", s.CA),
			fmt.Sprintf("cert_file = %q", s.server.certFile),
			fmt.Sprintf("key_file = %q", s.server.keyFile),
		)
	}
	if s.options.Auth {
		config = append(config, fmt.Sprintf(
			`acl { enabled = true, default_policy = "deny", tokens { master = %[1]q, agent = %[1]q } }`, s.Password))
	}
	return config
}

var consulBeforeGRPCTLS = regexp.MustCompile(`Consul v1\.(\d|1[0-3])\.`)

// consulClosedPorts turns off the listeners that no lock needs. Since 1.14 one
// more has a fixed default port, and older versions reject its name.
func consulClosedPorts(ctx context.Context, s *Store) (string, error) {
	const closed = "dns = -1, serf_wan = -1, grpc = -1"
	log := filepath.Join(s.dir, "version")
	if err := run(ctx, s.runner, command{argv: []string{"consul", "version"}, dir: s.dir, log: log}); err != nil {
		return "", err
	}
	version, err := os.ReadFile(log)
	if err != nil || consulBeforeGRPCTLS.Match(version) {
		return closed, err
	}
	return closed + ", grpc_tls = -1", nil
}

// consulReady checks that the node reaches a leader, and is in the catalog and healthy.
func consulReady(ctx context.Context, n *Node) error {
	if n.store.options.Auth {
		if err := consulGet(ctx, n, "/v1/acl/token/self").err; err != nil {
			return err
		}
	}
	// Options.Settings may give the node another name, so the agent is asked for it.
	var self struct{ Config struct{ NodeName string } }
	if err := consulDecode(ctx, n, "/v1/agent/self", &self); err != nil {
		return err
	}
	return consulGet(ctx, n, "/v1/health/node/"+self.Config.NodeName+"?consistent").has(`"passing"`)
}

func consulLeads(ctx context.Context, n *Node) error {
	if err := consulGet(ctx, n, "/v1/status/leader").has(strconv.Quote(n.spec.peerAddr)); err != nil {
		return err
	}
	return consulReady(ctx, n)
}

// consulSettled checks that every server votes. Autopilot removes a dead server, and
// takes it back without a vote at first.
func consulSettled(ctx context.Context, s *Store) error {
	var raft struct{ Servers []struct{ Voter bool } }
	if err := consulDecode(ctx, s.Nodes[0], "/v1/operator/raft/configuration", &raft); err != nil {
		return err
	}
	voters := 0
	for _, server := range raft.Servers {
		if server.Voter {
			voters++
		}
	}
	if voters != len(s.Nodes) {
		return fmt.Errorf("%d of %d servers vote", voters, len(s.Nodes))
	}
	return nil
}

func consulDecode(ctx context.Context, n *Node, path string, into any) error {
	r := consulGet(ctx, n, path)
	if r.err != nil {
		return r.err
	}
	return json.Unmarshal([]byte(r.text), into)
}

func consulGet(ctx context.Context, n *Node, path string) reply {
	return n.request(ctx, http.MethodGet, path, "", http.Header{"X-Consul-Token": {n.store.Password}})
}

func newUUID() string {
	var b [16]byte
	rand.Read(b[:])
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}
