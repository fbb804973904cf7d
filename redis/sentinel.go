package redis

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/internal/dial"
	"github.com/anylock/anylock/internal/redisq"
)

var errPrimaryChanged = errors.New("the sentinels have named another primary")

// newFailoverClient gives a sentinel a fifth of the timeout. go-redis waits for a silent one
// three times before it follows another, and never does if the request has ended by then.
func newFailoverClient(a redisq.Access, o *redis.FailoverOptions, timeout time.Duration) *redis.Client {
	o.ReadTimeout = timeout / 5
	o.Dialer = a.Dialer(timeout/5, false)
	client := redis.NewFailoverClient(o)
	client.AddHook(&follower{})
	return client.WithTimeout(timeout)
}

// A follower is a hook that keeps all of a failover client's connections on one primary.
// An old primary can go on serving for ten seconds or more. go-redis closes its pooled
// connections to it, but neither a subscription nor a connection that it is still dialling.
type follower struct {
	mu    sync.Mutex
	addr  string
	conns *dial.Group // those to addr
}

func (f *follower) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		f.mu.Lock()
		before := f.conns
		f.mu.Unlock()
		conn, err := next(ctx, network, addr) // which asks a sentinel for the address
		if err != nil {
			return nil, err
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		switch primary := conn.RemoteAddr().String(); {
		case primary == f.addr:
		case f.conns != before: // a later dial may have had a newer answer
			return nil, errors.Join(errPrimaryChanged, conn.Close())
		default:
			if f.conns != nil {
				f.conns.Close()
			}
			f.addr, f.conns = primary, dial.New(nil)
		}
		return f.conns.Add(conn), nil
	}
}

func (*follower) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (*follower) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}
