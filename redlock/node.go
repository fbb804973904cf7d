package redlock

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/redisq"
)

// maxBacklog bounds the calls that wait for a silent server.
const maxBacklog = 512

var errBacklog = errors.New("too many requests are unanswered")

// A node is one of the servers. A round does not wait for all of them, so its
// lane keeps a claim's later requests behind its earlier ones.
type node struct {
	redisq.Server
	ordered  lane
	renewals lane
	reads    redisq.Gate
	missed   *missedReleases
}

type lane struct {
	batch.Lane[*redisq.Call, redisq.Reply]
	backlog atomic.Int32
}

func (l *lane) start(ctx context.Context, s redisq.Server, timeout time.Duration, strict bool) {
	l.Context, l.Timeout, l.Strict = ctx, timeout, strict
	l.Send = func(ctx context.Context, calls []*redisq.Call, report backend.Report[redisq.Reply]) error {
		for i, r := range s.Run(ctx, calls, 0) {
			report(i, r.Reply, r.Err)
		}
		return nil
	}
}

func (l *lane) send(call *redisq.Call, done func(redisq.Reply, error)) {
	if l.backlog.Add(1) > maxBacklog {
		l.backlog.Add(-1)
		done(redisq.Reply{}, errBacklog)
		return
	}
	l.Submit(&batch.Op[*redisq.Call, redisq.Reply]{Request: call, Done: func(r redisq.Reply, err error) {
		done(r, err)
		l.backlog.Add(-1)
	}})
}
