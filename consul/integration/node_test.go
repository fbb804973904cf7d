package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

// awaitDeregistration looks at a node's health checks, since an agent that is leaving
// may register its bare node once more.
func awaitDeregistration(t *testing.T, raw *api.Client, node string) {
	t.Helper()
	storetest.Eventually(t, node+" is deregistered", func() bool {
		checks, _, err := raw.Health().Node(node, nil)
		return err == nil && len(checks) == 0
	})
}

func TestLocksOutliveTheirAgent(t *testing.T) {
	t.Parallel()
	s := servers.Need(t, servers.Consul, servers.Options{Agents: 1, Auth: true})
	raw, other := direct(t, s), storetest.Open(t, s.URLVia(s.Nodes[0].Addr))
	first := storetest.Open(t, s.URL()+"&ttl=120")
	held := []*anylock.Lease{storetest.Lock(t, first, "x")}
	// Once the node is there, a token needs no right to it.
	second := storetest.Open(t, withRights(t, s, keyRights+sessionRights)+"&ttl=120")
	held = append(held, storetest.Lock(t, second, "shared", anylock.Shared()))

	storetest.Must(t, s.Agents[0].Stop(t.Context()))
	awaitDeregistration(t, raw, "agent1")
	storetest.Busy(t, other, "x")
	storetest.Busy(t, other, "shared")
	nodes, _, err := raw.Catalog().Nodes(nil)
	storetest.Must(t, err)
	for _, n := range nodes {
		if !slices.Contains([]string{"anylock-sessions", "consul1", "agent1"}, n.Node) {
			t.Errorf("the catalog has the node %s", n.Node)
		}
	}
	storetest.Must(t, s.Agents[0].Restart(t.Context()))
	storetest.Must(t, errors.Join(first.Unlock(t.Context(), held[0]), second.Unlock(t.Context(), held[1])))
}

func TestLocksOutliveAServerThatAutopilotRemoves(t *testing.T) {
	t.Parallel()
	s := servers.Need(t, servers.Consul, servers.Options{Nodes: 3})
	victim := s.Nodes[2]
	c := storetest.Open(t, s.URLVia(victim.Addr, s.Nodes[0].Addr)+"?ttl=120")
	held := storetest.Lock(t, c, "x")
	storetest.Must(t, victim.Kill())
	awaitDeregistration(t, direct(t, s), "consul3")
	storetest.Busy(t, storetest.Open(t, s.URL()), "x")
	storetest.Must(t, c.Unlock(t.Context(), held))
}

func TestWithoutTheSharedNode(t *testing.T) {
	t.Parallel()
	s := servers.Need(t, servers.Consul, servers.Options{Agents: 1, Auth: true})
	token, _ := newToken(t, s, keyRights+sessionRights)
	raw, onAgent := direct(t, s), storetest.As(s, "", token)
	onServer := "consul://" + s.Nodes[0].Addr + "?token=" + token
	endSession := func(t *testing.T, key string) {
		kv, _, err := raw.KV().Get(key, nil)
		storetest.Must(t, err)
		_, err = raw.Session().Destroy(kv.Session, nil)
		storetest.Must(t, err)
	}

	t.Run("a lease is no longer than a lock delay can be", func(t *testing.T) {
		if ttl := storetest.Lock(t, storetest.Open(t, onAgent+"&ttl=600"), "long").TTL(); ttl != time.Minute {
			t.Errorf("the TTL is %v", ttl)
		}
	})
	t.Run("a client queues again at once after its session has ended", func(t *testing.T) {
		c := storetest.Open(t, onAgent+"&ttl=10")
		storetest.Lock(t, c, "anchor")
		lost := storetest.Lock(t, c, "again", anylock.Shared())
		endSession(t, "anylock/anchor")
		storetest.Is(t, c.Unlock(t.Context(), lost), anylock.ErrLost)
		_, err := c.TryLock(t.Context(), "again", anylock.Shared())
		storetest.Must(t, err)
	})
	t.Run("no holder overlaps one whose agent has left", func(t *testing.T) {
		a, b := storetest.Open(t, onAgent+"&ttl=6&timeout=1"), storetest.Open(t, onServer)
		var successors sync.WaitGroup
		succeed := func(name string, first *anylock.Lease, take func() error) {
			successors.Go(func() {
				if err := take(); err != nil || first.Err() == nil {
					t.Errorf("%s: the successor got %v while the first holder had %v", name, err, first.Err())
				}
			})
		}
		ctx := storetest.Within(t)
		for name, modes := range map[string][2]anylock.Option{
			"writers": {}, "reader-writer": {anylock.Shared(), nil}, "writer-reader": {nil, anylock.Shared()},
			"permits": {anylock.Permits(2), anylock.Permits(2)},
		} {
			first := storetest.Lock(t, a, name, modes[0])
			if name == "permits" {
				storetest.Lock(t, a, name, modes[0])
			}
			succeed(name, first, func() error {
				_, err := b.Lock(ctx, name, modes[1])
				return err
			})
			storetest.Queue(t, b, name, 1)
		}
		succeed("api.Lock", storetest.Lock(t, a, "foreign"), func() error {
			l, err := raw.LockKey("anylock/foreign")
			if err == nil {
				_, err = l.Lock(ctx.Done())
			}
			return errors.Join(err, l.Unlock())
		})
		running := make(chan context.Context)
		successors.Go(func() {
			_, _, _ = a.Once(ctx, "k", time.Hour, func(ctx context.Context) ([]byte, error) {
				running <- ctx
				<-ctx.Done()
				return nil, ctx.Err()
			})
		})
		firstRun := <-running
		successors.Go(func() {
			_, _, err := b.Once(ctx, "k", time.Hour, func(context.Context) ([]byte, error) {
				if firstRun.Err() == nil {
					return nil, errors.New("the function of Once ran beside its first run")
				}
				return nil, nil
			})
			if err != nil {
				t.Error(err)
			}
		})

		storetest.Must(t, s.Agents[0].Stop(ctx))
		successors.Wait()
	})
	t.Run("a later client removes what is left on idle names", func(t *testing.T) {
		r := storetest.Relay(t, s.Nodes[0].Addr)
		dead := storetest.Open(t, "consul://"+r.Addr()+"?ttl=2&timeout=2&token="+token)
		held := storetest.Lock(t, dead, "idle")
		storetest.Lock(t, dead, "idle-shared", anylock.Shared())
		_, err := raw.KV().Put(&api.KVPair{Key: "anylock/idle/note", Value: []byte("not a claim")}, nil)
		storetest.Must(t, err)
		r.Close()
		endSession(t, "anylock/idle")
		time.Sleep(held.TTL() + 100*time.Millisecond) // the lock delay

		storetest.Lock(t, storetest.Open(t, onServer), "new")
		storetest.Eventually(t, "only the key that is not a claim is left", func() bool {
			keys, _, err := raw.KV().Keys("anylock/idle", "", nil)
			storetest.Must(t, err)
			return slices.Equal(keys, []string{"anylock/idle/note"})
		})
	})
}

func TestAnotherDatacenter(t *testing.T) {
	t.Parallel()
	wan := servers.Addresses(t, 2)
	start := func(i int, auth bool) *servers.Store {
		return servers.Need(t, servers.Consul, servers.Options{Auth: auth, Settings: []string{
			fmt.Sprintf(`datacenter = "dc%d"`, i+1), fmt.Sprintf(`node_name = "server%d"`, i+1),
			fmt.Sprintf("ports { serf_wan = %s }", wan[i][len("127.0.0.1:"):])}})
	}
	near, far := start(0, false), start(1, true)
	storetest.Must(t, direct(t, near).Agent().Join(wan[1], true))
	storetest.Eventually(t, "the datacenters know each other", func() bool {
		names, _ := direct(t, near).Catalog().Datacenters()
		return len(names) == 2
	})
	remote := near.URL() + "?datacenter=dc2&token="

	token, _ := newToken(t, far, keyRights+sessionRights)
	storetest.Refused(t, remote+token, anylock.ErrDenied, token)
	storetest.Lock(t, storetest.Open(t, remote+far.Password), "x")
	storetest.Busy(t, storetest.Open(t, far.URL()), "x")
}
