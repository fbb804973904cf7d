package servers

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
)

const (
	loopback = "127.0.0.1"
	account  = "admin"
	database = "anylock"
	nobody   = 65534
)

// Store is a running store of one or more nodes.
type Store struct {
	Kind  Kind
	Nodes []*Node
	// Agents hold no data, and clients ask them in place of the nodes. They are
	// Redis's sentinels and Consul's client agents.
	Agents []*Node

	// User and Password are set with Options.Auth. Consul has only a token, in
	// Password. MySQL and MariaDB always have a User.
	User, Password string
	// CA, Cert and Key are the paths of a client's PEM files, with Options.TLS.
	CA, Cert, Key string

	options   Options
	recipe    recipe
	runner    runner
	backing   *Store // Kubernetes's etcd
	dir       string
	ports     *portBlock
	server    keyPair     // the servers' certificate
	clientTLS *tls.Config // nil without Options.TLS
	starting  sync.Mutex  // see spec.startsAlone
	closeOnce sync.Once
}

func (s *Store) start(ctx context.Context) (err error) {
	if s.runner, err = newRunner(s.recipe.software); err != nil {
		return err
	}
	if s.ports, err = reservePorts(); err != nil {
		return err
	}
	if s.dir, err = os.MkdirTemp("", "anylock-"+string(s.Kind)+"-"); err != nil {
		return err
	}
	if s.options.TLS {
		if err := s.issueCertificates(); err != nil {
			return err
		}
	}
	if s.options.Auth {
		// The punctuation must be escaped in a URL, as in many real passwords.
		s.User, s.Password = account, "p@s/s:"+rand.Text()
	}
	if err := s.recipe.start(ctx, s); err != nil {
		return err
	}
	return s.Settle(ctx)
}

// newNodes lays out count nodes, each with a client port and a folder.
func (s *Store) newNodes(role string, count int) []*Node {
	nodes := make([]*Node, count)
	for i := range nodes {
		name := role + strconv.Itoa(i+1)
		port := s.ports.take()
		nodes[i] = &Node{Addr: address(port), store: s, name: name, port: port, dir: filepath.Join(s.dir, name)}
	}
	return nodes
}

// launch starts new nodes together, as a quorum needs, and waits for them all.
func launch(ctx context.Context, nodes []*Node) error {
	for _, n := range nodes {
		if err := n.spawn(ctx); err != nil {
			return err
		}
	}
	for _, n := range nodes {
		if err := n.await(ctx, n.spec.ready); err != nil {
			return err
		}
	}
	return nil
}

// Addrs returns the addresses that URL names: the agents if there are any,
// and otherwise the nodes.
func (s *Store) Addrs() []string {
	nodes := s.Nodes
	if len(s.Agents) > 0 {
		nodes = s.Agents
	}
	addrs := make([]string, len(nodes))
	for i, n := range nodes {
		addrs[i] = n.Addr
	}
	return addrs
}

// TLS returns a client's configuration, or nil without Options.TLS.
func (s *Store) TLS() *tls.Config { return s.clientTLS.Clone() }

// URL returns the store's anylock URL, with credentials and TLS files.
func (s *Store) URL() string { return s.URLVia(s.Addrs()...) }

// URLVia is URL with other addresses, such as those of proxies.
func (s *Store) URLVia(addrs ...string) string {
	u := url.URL{Scheme: string(s.Kind), Host: strings.Join(addrs, ",")}
	query := url.Values{}
	switch s.Kind {
	case Redis, Valkey:
		u.Scheme = "redis"
		if s.options.TLS {
			u.Scheme = "rediss"
		}
	case RedisSentinel:
		u.Scheme, u.Path = "redis+sentinel", "/0"
		query.Set("master", SentinelMaster)
	case RedisCluster:
		u.Scheme = "redis+cluster"
	case MySQL, MariaDB:
		u.Scheme, u.Path = "mysql", "/"+database
	case Postgres, PgBouncer:
		u.Scheme, u.Path = "postgres", "/postgres"
	case Kubernetes:
		u.Path = "/default"
	case MongoDB:
		u.Path = "/" + database
		query.Set("authSource", "admin")
		if len(s.Nodes) > 1 {
			query.Set("replicaSet", replicaSet)
		}
	}
	switch {
	case s.Kind == Consul && s.Password != "":
		query.Set("token", s.Password)
	case s.Password != "":
		u.User = url.UserPassword(s.User, s.Password)
	case s.User != "":
		u.User = url.User(s.User)
	}
	if s.options.TLS {
		if u.Scheme != "rediss" {
			query.Set("tls", "true")
		}
		query.Set("tls_ca", s.CA)
		query.Set("tls_cert", s.Cert)
		query.Set("tls_key", s.Key)
	}
	u.RawQuery = query.Encode()
	return u.String()
}

// Leader waits until a node that is neither killed nor paused is the leader or
// primary, and returns it. For RedisCluster that is the primary of slot 0, and
// for a store without leaders the first such node.
func (s *Store) Leader(ctx context.Context) (*Node, error) {
	var leader *Node
	err := poll(ctx, func(ctx context.Context) error {
		errs := []error{errors.New("no node leads")}
		for _, n := range running(s.Nodes) {
			var err error
			if s.recipe.leads != nil {
				err = s.recipe.leads(ctx, n)
			}
			if err == nil {
				leader = n
				return nil
			}
			errs = append(errs, fmt.Errorf("%s: %w", n.name, err))
		}
		return errors.Join(errs...)
	})
	return leader, err
}

// Settle waits until the store is whole: every node serves, one leads, and no
// failover is under way. All nodes must be running.
func (s *Store) Settle(ctx context.Context) error {
	for _, n := range slices.Concat(s.Nodes, s.Agents) {
		if err := n.await(ctx, n.spec.ready); err != nil {
			return err
		}
	}
	leader, err := s.Leader(ctx)
	if err != nil || s.recipe.settled == nil {
		return err
	}
	err = poll(ctx, func(ctx context.Context) error { return s.recipe.settled(ctx, s) })
	if err != nil || s.recipe.catchUp == nil || len(s.Nodes) == 1 {
		return err
	}
	return s.recipe.catchUp(ctx, leader, s.replicaOf(leader))
}

// SwitchOver makes a replica the primary without losing a write, as an operator
// would before maintenance, and returns it. The old primary stays up as a replica.
func (s *Store) SwitchOver(ctx context.Context) (*Node, error) {
	if s.recipe.switchOver == nil || len(s.Nodes) < 2 {
		return nil, fmt.Errorf("switch %s over: %w", s.Kind, errors.ErrUnsupported)
	}
	primary, err := s.Leader(ctx)
	if err != nil {
		return nil, err
	}
	replica := s.replicaOf(primary)
	if err := s.recipe.switchOver(ctx, primary, replica); err != nil {
		return nil, fmt.Errorf("switch from %s to %s: %w", primary.name, replica.name, err)
	}
	if s.Kind == RedisSentinel { // the sentinels choose the replica
		return s.Leader(ctx)
	}
	return replica, nil
}

// replicaOf returns the other node of a pair, which on Redis Cluster too is half the
// list away.
func (s *Store) replicaOf(n *Node) *Node {
	return s.Nodes[(slices.Index(s.Nodes, n)+len(s.Nodes)/2)%len(s.Nodes)]
}

// Close kills every node and removes the store's files.
func (s *Store) Close() {
	s.closeOnce.Do(func() {
		var wg sync.WaitGroup
		for _, n := range slices.Concat(s.Agents, s.Nodes) {
			wg.Go(func() { _ = n.Kill() })
		}
		if wg.Wait(); s.backing != nil {
			s.backing.Close()
		}
		if s.ports != nil {
			s.ports.release()
		}
		_ = os.RemoveAll(s.dir)
	})
}

// running returns the nodes that are neither killed nor paused.
func running(nodes []*Node) []*Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *Node) bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		return n.instance == nil || n.paused
	})
}

func address(port int) string { return net.JoinHostPort(loopback, strconv.Itoa(port)) }
