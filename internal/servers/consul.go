package servers

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

var consulSoftware = software{"CONSUL", "consul", "hashicorp/consul:1.21", "Consul 1.7 or later"}

var consulRecipe = recipe{software: consulSoftware, sizes: []int{1, 3}, start: startConsul, leads: consulLeads}

func startConsul(ctx context.Context, s *Store) error {
	if s.options.Auth {
		s.User, s.Password = "", newUUID()
	}
	closedPorts, err := consulClosedPorts(ctx, s)
	if err != nil {
		return err
	}
	s.Nodes = s.newNodes("consul", s.options.Nodes)
	gossipPorts := make([]int, len(s.Nodes))
	var join []string
	for i := range s.Nodes {
		gossipPorts[i] = s.ports.take()
		join = append(join, strconv.Quote(address(gossipPorts[i])))
	}
	for i, n := range s.Nodes {
		raftPort := s.ports.take()
		httpPort, httpsPort := n.port, -1
		if s.options.TLS {
			httpPort, httpsPort = -1, n.port
		}
		config := append(consulConfig(n), fmt.Sprintf("ports { http = %d, https = %d, server = %d, serf_lan = %d, %s }",
			httpPort, httpsPort, raftPort, gossipPorts[i], closedPorts))
		n.spec.argv = []string{"consul", "agent", "-config-file=" + n.path("consul.hcl")}
		if len(s.Nodes) > 1 {
			config = append(config, "retry_join = ["+strings.Join(join, ", ")+"]", `retry_interval = "200ms"`)
		}
		if len(s.Nodes) > 1 || s.options.Durable {
			n.spec.argv = append(n.spec.argv, "-server", "-data-dir="+n.dataDir(), fmt.Sprintf("-bootstrap-expect=%d", len(s.Nodes)))
		} else {
			n.spec.argv = append(n.spec.argv, "-dev")
		}
		n.spec.files = map[string]string{"consul.hcl": lines(config...)}
		n.spec.peerAddr = address(raftPort)
		n.spec.ready = func(ctx context.Context) error { return consulReady(ctx, n) }
	}
	return launch(ctx, s.Nodes)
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
		"connect { enabled = false }",
		// A killed server keeps its vote, as in the other stores.
		`autopilot { cleanup_dead_servers = false, server_stabilization_time = "1s" }`,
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

// consulReady checks that the node is in the catalog and healthy, without which
// it cannot create a session.
func consulReady(ctx context.Context, n *Node) error {
	if n.store.options.Auth {
		if err := consulGet(ctx, n, "/v1/acl/token/self").err; err != nil {
			return err
		}
	}
	return consulGet(ctx, n, "/v1/health/node/"+n.name+"?consistent").has(`"passing"`)
}

func consulLeads(ctx context.Context, n *Node) error {
	if err := consulGet(ctx, n, "/v1/status/leader").has(strconv.Quote(n.spec.peerAddr)); err != nil {
		return err
	}
	return consulReady(ctx, n)
}

func consulGet(ctx context.Context, n *Node, path string) reply {
	return n.request(ctx, http.MethodGet, path, "", http.Header{"X-Consul-Token": {n.store.Password}})
}

func newUUID() string {
	var b [16]byte
	rand.Read(b[:])
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}
