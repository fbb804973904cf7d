package zookeeper

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock/internal/background"
)

const nudgeEvery = 100 * time.Millisecond

// A nudger sends a cheap read now and then while a request is unanswered. A server in an ensemble
// can overlook a request until the next one arrives (ZOOKEEPER-4537, fixed in 3.6.4, 3.7.2 and
// 3.8.1). On a quiet server that is the client's ping, which comes later than the call's timeout.
type nudger struct {
	background.Task
	unanswered atomic.Int32
}

func (n *nudger) begin() {
	n.unanswered.Add(1)
	n.Within(nudgeEvery)
}

func (n *nudger) end() { n.unanswered.Add(-1) }

// nudge waits only briefly for its reply, which may be stuck behind the request's own. It cancels
// and sets no deadline, because a read that times out in silence ends the connection.
func (s *session) nudge(ctx context.Context) time.Duration {
	if s.nudger.unanswered.Load() == 0 {
		return 0
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(nudgeEvery, cancel).Stop()
	_, _ = s.get(ctx, s.top()) // the request itself finds out what is wrong
	return nudgeEvery
}
