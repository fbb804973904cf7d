package integration

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/redis"
)

func TestALogOfEachWriteKeepsAGrantOverACrash(t *testing.T) {
	s := servers.Need(t, servers.Redis, servers.Options{Durable: true})
	c := storetest.Open(t, s.URL(), anylock.WithDefaultTTL(time.Minute))
	held := storetest.Lock(t, c, "x")
	storetest.Must(t, s.Nodes[0].Restart(t.Context()))
	storetest.Busy(t, storetest.Open(t, s.URL()), "x")
	storetest.Must(t, c.Unlock(t.Context(), held))
}

func TestReplicasKeepAGrantOverAFailover(t *testing.T) {
	s := servers.Need(t, servers.RedisSentinel, servers.Options{})
	ctx := storetest.Within(t)
	c := storetest.Open(t, s.URL()+"&replicas=1", anylock.WithDefaultTTL(time.Minute), anylock.WithTimeout(2*time.Second))
	held := storetest.Lock(t, c, "before")
	storetest.Must(t, stallReplication(ctx, s))
	_, err := c.TryLock(ctx, "unacknowledged")
	storetest.Is(t, err, anylock.ErrUnavailable)

	other := storetest.Open(t, s.URL()+"&replicas=1")
	primary, err := s.Leader(ctx)
	storetest.Must(t, errors.Join(err, primary.Kill()))
	storetest.Lock(t, other, "unacknowledged")
	storetest.Busy(t, other, "before")
	storetest.Must(t, held.Err())
}

// The driver sends an acquire again if its connection breaks. The second finds the grant
// already made, and must still wait for the replicas.
func TestARepeatedAcquireWaitsForReplicas(t *testing.T) {
	s := servers.Need(t, servers.RedisSentinel, servers.Options{})
	ctx := storetest.Within(t)
	primary, err := s.Leader(ctx)
	storetest.Must(t, err)
	link, raw := storetest.Relay(t, primary.Addr), direct(t, s, primary.Addr)
	c := storetest.Open(t, "redis://"+link.Addr()+"?replicas=1&timeout=2s")
	storetest.Must(t, c.Unlock(ctx, storetest.Lock(t, c, "x")))
	for _, replica := range s.Nodes {
		if replica != primary {
			storetest.Must(t, replica.Pause())
		}
	}
	result := make(chan error, 1)
	go func() {
		_, err := c.TryLock(ctx, "x")
		result <- err
	}()
	storetest.Eventually(t, "the primary has the grant", func() bool { return raw.Exists(ctx, "anylock:x").Val() == 1 })
	link.Reset()
	storetest.Is(t, <-result, anylock.ErrUnavailable)
}

// After SENTINEL FAILOVER the old primary stays up and closes no connection, until a
// sentinel gets round to it. Here none can.
func TestClientsLeaveAnOldPrimary(t *testing.T) {
	s := servers.Need(t, servers.RedisSentinel, servers.Options{})
	ctx := storetest.Within(t)
	primary, err := s.Leader(ctx)
	storetest.Must(t, err)
	old := direct(t, s, primary.Addr)
	listeners := func(server *goredis.Client) int { return len(server.PubSubChannels(ctx, "anylock:*").Val()) }
	a, b := storetest.Open(t, s.URL()), storetest.Open(t, s.URL())
	storetest.Lock(t, a, "x")
	storetest.Begin(t, b, "x")
	storetest.Eventually(t, "the waiter listens", func() bool { return listeners(old) == 1 })

	storetest.Must(t, old.Do(ctx, "acl", "setuser", "default", "-slaveof", "-replicaof", "-client|kill").Err())
	storetest.Must(t, direct(t, s, s.Agents[0].Addr).Do(ctx, "sentinel", "failover", servers.SentinelMaster).Err())
	storetest.Eventually(t, "the sentinels name another primary", func() bool {
		next, err := s.Leader(ctx)
		storetest.Must(t, err)
		primary = next
		return next.Addr != old.Options().Addr
	})
	storetest.Eventually(t, "the waiter listens to the new primary", func() bool { return listeners(direct(t, s, primary.Addr)) == 1 })
	storetest.Eventually(t, "no client is left on the old primary", func() bool {
		return listeners(old) == 0 && !strings.Contains(old.ClientList(ctx).Val(), "cmd=eval")
	})
}

func TestClientsLeaveASilentSentinel(t *testing.T) {
	s := servers.Need(t, servers.RedisSentinel, servers.Options{})
	ctx := storetest.Within(t)
	c := storetest.Open(t, s.URL()+"&ttl=1m&timeout=10s")
	followed := -1
	storetest.Eventually(t, "the client follows a sentinel", func() bool {
		followed = slices.IndexFunc(s.Agents, func(sentinel *servers.Node) bool {
			return strings.Contains(direct(t, s, sentinel.Addr).ClientList(ctx).Val(), "cmd=subscribe")
		})
		return followed >= 0
	})
	storetest.Must(t, s.Agents[followed].Pause())
	// The client must now ask for the primary again, and has one attempt to do so.
	storetest.Must(t, s.Redis(ctx, "CLIENT KILL TYPE normal"))
	_, err := c.TryLock(ctx, "x")
	storetest.Must(t, err)
}

// A managed service moves a DNS name to the replica, and leaves open connections where they are.
func TestADemotedPrimaryIsNotBelieved(t *testing.T) {
	first, second := servers.Need(t, servers.Redis, servers.Options{}), servers.Need(t, servers.Redis, servers.Options{})
	ctx := storetest.Within(t)
	endpoint := storetest.Relay(t, first.Nodes[0].Addr)
	url := first.URLVia(endpoint.Addr()) + "?ttl=1m"
	locker, repeater := storetest.Open(t, url), storetest.Open(t, url)

	// The old primary never gets what is written after this.
	host, port, _ := net.SplitHostPort(servers.Addresses(t, 1)[0])
	storetest.Must(t, first.Redis(ctx, "REPLICAOF "+host+" "+port))
	endpoint.Retarget(second.Nodes[0].Addr)
	work := func(context.Context) ([]byte, error) { return nil, nil }
	_, _, err := storetest.Open(t, url).Once(ctx, "k", time.Minute, work)
	storetest.Must(t, err)

	if _, ran, err := repeater.Once(ctx, "k", time.Minute, work, anylock.WithWait(0)); ran || err != nil {
		t.Errorf("Once gave %t, %v", ran, err)
	}
	_, err = locker.TryLock(ctx, "x")
	storetest.Must(t, err)

	storetest.Must(t, first.Redis(ctx, "CONFIG SET replica-read-only no"))
	for _, url := range []string{first.URL(), first.URL() + "?connect=lazy"} {
		if err := storetest.Refused(t, url, anylock.ErrInvalid, ""); !strings.Contains(err.Error(), "replica") {
			t.Errorf("the error does not give the cause: %v", err)
		}
	}

	raw := direct(t, first, first.Nodes[0].Addr)
	raw.AddHook(&cutsFirstInfo{})
	c, err := anylock.New(redis.New(raw))
	storetest.Must(t, err)
	defer c.Close()
	_, err = c.Lock(ctx, "x")
	storetest.Is(t, err, anylock.ErrInvalid)
}

// cutsFirstInfo stands for a connection that breaks just as the client asks what the server is.
type cutsFirstInfo struct{ done atomic.Bool }

func (*cutsFirstInfo) DialHook(next goredis.DialHook) goredis.DialHook { return next }

func (*cutsFirstInfo) ProcessPipelineHook(next goredis.ProcessPipelineHook) goredis.ProcessPipelineHook {
	return next
}

func (c *cutsFirstInfo) ProcessHook(next goredis.ProcessHook) goredis.ProcessHook {
	return func(ctx context.Context, cmd goredis.Cmder) error {
		if cmd.Name() == "info" && !c.done.Swap(true) {
			return io.EOF
		}
		return next(ctx, cmd)
	}
}
