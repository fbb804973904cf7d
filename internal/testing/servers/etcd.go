package servers

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
)

var etcdSoftware = software{"ETCD", "etcd", "quay.io/coreos/etcd:v3.6.5", "etcd 3.4 or later"}

var etcdRecipe = recipe{software: etcdSoftware, sizes: []int{1, 3}, start: startEtcd, leads: etcdLeads, switchOver: moveEtcdLeader}

func startEtcd(ctx context.Context, s *Store) error {
	if s.options.Auth {
		s.User = "root" // the one account that etcd insists on
	}
	s.Nodes = s.newNodes("etcd", s.options.Nodes)
	var members []string
	for _, n := range s.Nodes {
		n.spec.peerAddr = address(s.ports.take())
		members = append(members, n.name+"=http://"+n.spec.peerAddr)
	}
	for _, n := range s.Nodes {
		n.spec.argv = []string{
			"etcd",
			"--name=" + n.name,
			"--data-dir=" + n.dataDir(),
			"--listen-client-urls=" + n.baseURL(),
			"--advertise-client-urls=" + n.baseURL(),
			"--listen-peer-urls=http://" + n.spec.peerAddr,
			"--initial-advertise-peer-urls=http://" + n.spec.peerAddr,
			"--initial-cluster=" + strings.Join(members, ","),
			"--logger=zap",
		}
		if s.options.TLS {
			n.spec.argv = append(n.spec.argv,
				"--client-cert-auth",
				"--trusted-ca-file="+s.CA,
				"--cert-file="+s.server.certFile,
				"--key-file="+s.server.keyFile,
			)
		}
		n.spec.argv = append(n.spec.argv, s.options.Settings...)
		n.spec.ready = func(ctx context.Context) error {
			if err := etcdHealthy(ctx, n); err != nil || !s.options.Auth {
				return err
			}
			return enableEtcdAuth(ctx, n)
		}
	}
	return launch(ctx, s.Nodes)
}

func etcdHealthy(ctx context.Context, n *Node) error {
	return n.request(ctx, http.MethodGet, "/health", "", nil).has(`"health":"true"`)
}

// enableEtcdAuth turns authentication on unless it is. The setting is part of
// etcd's data, so it is lost by Wipe.
func enableEtcdAuth(ctx context.Context, n *Node) error {
	post := func(path, body string) error {
		return n.request(ctx, http.MethodPost, "/v3/auth/"+path, body, nil).err
	}
	credentials := fmt.Sprintf(`{"name":%q,"password":%q}`, n.store.User, n.store.Password)
	if post("authenticate", credentials) == nil {
		return nil
	}
	// A step fails if an earlier attempt made it, so only the outcome counts.
	_ = post("user/add", credentials)
	_ = post("role/add", `{"name":"root"}`)
	_ = post("user/grant", `{"user":"root","role":"root"}`)
	_ = post("enable", `{}`)
	return post("authenticate", credentials)
}

func moveEtcdLeader(ctx context.Context, leader, follower *Node) error {
	var status struct {
		Header struct {
			MemberID string `json:"member_id"`
		}
	}
	r := follower.request(ctx, http.MethodPost, "/v3/maintenance/status", `{}`, nil)
	if r.err != nil {
		return r.err
	}
	if err := json.Unmarshal([]byte(r.text), &status); err != nil {
		return err
	}
	return leader.request(ctx, http.MethodPost, "/v3/maintenance/transfer-leadership", fmt.Sprintf(`{"targetID":%q}`, status.Header.MemberID), nil).err
}

func etcdLeads(ctx context.Context, n *Node) error {
	if err := n.request(ctx, http.MethodGet, "/metrics", "", nil).has("\netcd_server_is_leader 1"); err != nil {
		return err
	}
	// The health check needs a quorum, which a deposed leader does not have.
	return etcdHealthy(ctx, n)
}
