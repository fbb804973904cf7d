package main

import (
	"context"
	"errors"
	"io"
	"log"
	"math"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/go-zookeeper/zk"
	"github.com/hashicorp/consul/api"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.uber.org/zap"
	"golang.org/x/sync/semaphore"
)

const (
	ttl   = 15 * time.Second
	retry = 10 * time.Millisecond
	// redisConnections is the size of a peer's pool, which grows only as far as its callers need.
	redisConnections = 500
)

func closing(c io.Closer) func() { return func() { _ = c.Close() } }

func newRedsync(addrs []string, later *cleanups) *redsync.Redsync {
	var pools []redsyncredis.Pool
	for _, addr := range addrs {
		c := redis.NewClient(&redis.Options{Addr: addr, PoolSize: redisConnections})
		later.add(closing(c))
		pools = append(pools, goredis.NewPool(c))
	}
	return redsync.New(pools...)
}

var (
	// It pauses for 50 to 250 ms between tries by default.
	redsyncPeer      = redsyncWith("redsync", baseline)
	eagerRedsyncPeer = redsyncWith("redsync, retry every 10 ms", aside, redsync.WithRetryDelay(retry))
)

func redsyncWith(name string, r role, opts ...redsync.Option) contender {
	return contender{name: name, role: r, connect: func(_ context.Context, _ *site, addrs []string, later *cleanups) (client, error) {
		locker := newRedsync(addrs, later)
		return func(name string) (lock, error) {
			m := locker.NewMutex(name, append(opts, redsync.WithExpiry(ttl), redsync.WithTries(math.MaxInt32))...)
			return func(ctx context.Context) (func() error, error) {
				return func() error {
					// On several servers it reports those that it had not won, too.
					if ok, err := m.UnlockContext(ctx); !ok {
						return errors.Join(errors.New("not unlocked"), err)
					}
					return nil
				}, m.LockContext(ctx)
			}, nil
		}, nil
	}}
}

var redislockPeer = contender{name: "bsm/redislock", role: baseline, connect: func(_ context.Context, _ *site, addrs []string, later *cleanups) (client, error) {
	c := redis.NewClient(&redis.Options{Addr: addrs[0], PoolSize: redisConnections})
	later.add(closing(c))
	locker, options := redislock.New(c), &redislock.Options{RetryStrategy: redislock.LinearBackoff(retry)}
	return func(name string) (lock, error) {
		return func(ctx context.Context) (func() error, error) {
			l, err := locker.Obtain(ctx, name, ttl, options)
			return func() error { return l.Release(ctx) }, err
		}, nil
	}, nil
}}

var rueidisPeer = contender{name: "rueidislock", role: baseline, connect: func(_ context.Context, _ *site, addrs []string, later *cleanups) (client, error) {
	locker, err := rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption: rueidis.ClientOption{InitAddress: addrs, ForceSingleClient: true},
		KeyMajority:  1, KeyValidity: ttl, NoLoopTracking: true,
		TryNextAfter: time.Second, // its limit on a request, which by default is below the longer round trip
	})
	if err != nil {
		return nil, err
	}
	later.add(locker.Close)
	return func(name string) (lock, error) {
		return func(ctx context.Context) (func() error, error) {
			_, unlock, err := locker.WithContext(ctx, name)
			return func() error {
				unlock()
				return nil
			}, err
		}, nil
	}, nil
}}

// Each goroutine has a session, since two mutexes on one do not exclude each other.
var etcdPeer = contender{name: "concurrency.Mutex", role: baseline, connect: func(_ context.Context, _ *site, addrs []string, later *cleanups) (client, error) {
	c, err := clientv3.New(clientv3.Config{Endpoints: addrs, Logger: zap.NewNop()})
	if err != nil {
		return nil, err
	}
	later.add(closing(c))
	return func(name string) (lock, error) {
		session, err := concurrency.NewSession(c)
		if err != nil {
			return nil, err
		}
		later.addFirst(closing(session))
		m := concurrency.NewMutex(session, name)
		return func(ctx context.Context) (func() error, error) {
			return func() error { return m.Unlock(ctx) }, m.Lock(ctx)
		}, nil
	}, nil
}}

var zkPeer = contender{name: "zk.Lock", role: baseline, connect: func(_ context.Context, _ *site, addrs []string, later *cleanups) (client, error) {
	c, _, err := zk.Connect(addrs, ttl, zk.WithLogger(log.New(io.Discard, "", 0)))
	if err != nil {
		return nil, err
	}
	later.add(c.Close)
	return func(name string) (lock, error) {
		l := zk.NewLock(c, "/peer/"+name, zk.WorldACL(zk.PermAll))
		return func(context.Context) (func() error, error) { return l.Unlock, l.Lock() }, nil
	}, nil
}}

// Each goroutine keeps a session, which saves api.Lock from making one for each pair.
var consulPeer = contender{name: "api.Lock", role: baseline, connect: func(_ context.Context, _ *site, addrs []string, later *cleanups) (client, error) {
	config := api.DefaultConfig()
	config.Address, config.Transport.MaxIdleConnsPerHost, config.Transport.MaxIdleConns = addrs[0], 190, 190
	config.Transport.MaxConnsPerHost = 190 // an agent allows 200
	// A holder also keeps a connection to watch its key, so without this they would leave none to unlock on.
	turns := semaphore.NewWeighted(80)
	later.add(config.Transport.CloseIdleConnections)
	c, err := api.NewClient(config)
	if err != nil {
		return nil, err
	}
	return func(name string) (lock, error) {
		session, _, err := c.Session().CreateNoChecks(&api.SessionEntry{TTL: "60s"}, nil)
		if err != nil {
			return nil, err
		}
		later.addFirst(func() { _, _ = c.Session().Destroy(session, nil) })
		l, err := c.LockOpts(&api.LockOptions{Key: "peer/" + name, Session: session})
		return func(ctx context.Context) (func() error, error) {
			if err := turns.Acquire(ctx, 1); err != nil {
				return nil, err
			}
			_, err := l.Lock(ctx.Done())
			return func() error {
				defer turns.Release(1)
				return l.Unlock()
			}, errors.Join(err, ctx.Err())
		}, err
	}, nil
}}
