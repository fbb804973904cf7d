package redisq

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock/internal/inbox"
	"github.com/anylock/anylock/internal/pace"
)

// Feed subscribes to a client's channel, which serves all the names it waits for.
func (s Server) Feed(k Keys) inbox.Feed {
	return func(ctx context.Context, live func(), deliver func(string)) {
		sub := s.Client.Subscribe(ctx)
		defer func() { _ = sub.Close() }()
		defer context.AfterFunc(ctx, func() { _ = sub.Close() })()

		err := sub.Subscribe(ctx, k.channel())
		for pinged := false; err == nil; {
			received, failure := sub.ReceiveTimeout(ctx, inbox.Quiet)
			if errors.Is(failure, os.ErrDeadlineExceeded) && !pinged {
				pinged, err = true, sub.Ping(ctx)
				continue
			}
			pinged, err = false, failure
			switch m := received.(type) {
			case *redis.Subscription:
				live()
			case *redis.Message:
				deliver(m.Payload)
			}
		}
		if redis.HasErrorPrefix(err, "NOPERM") || redis.HasErrorPrefix(err, "unknown command") {
			_ = sub.Close()
			pace.Sleep(ctx, time.Minute, nil)
		}
	}
}
