package anylock

import (
	"context"
	"time"

	"github.com/anylock/anylock/internal/pace"
)

const (
	// maxRequests bounds the requests outside the lanes, each of which may take a connection.
	maxRequests = 32
	// requestRest is how long a request that failed keeps its place. When a silent store lets many
	// time out together, those behind them would otherwise each dial just before timing out too.
	requestRest = 20 * time.Millisecond
)

// request makes one call to the driver outside the lanes. It returns as soon as
// ctx ends, which not every store's client does; do may then still be running.
func (c *Client) request(ctx context.Context, do func(context.Context) error) error {
	if err := c.stopped(ctx); err != nil {
		return err
	}
	deadline := time.Now().Add(c.timeout)
	attempt, cancel := context.WithDeadline(c.requests, deadline)
	defer cancel()
	var err error
	done := make(chan struct{})
	go func() {
		select {
		case c.requestSlots <- struct{}{}:
			defer func() { <-c.requestSlots }()
			err = do(attempt)
		case <-attempt.Done():
			err = attempt.Err()
			close(done)
			return
		}
		close(done)
		if err != nil {
			pace.Sleep(c.requests, requestRest, nil)
		}
	}()
	// The driver's own account of a time-out says more, so give it a moment.
	if err := c.await(ctx, done, deadline.Add(min(c.timeout/20, 50*time.Millisecond))); err != nil {
		return err
	}
	return c.storeError(err)
}

// await returns nil once done is closed, or else why it stopped waiting.
func (c *Client) await(ctx context.Context, done <-chan struct{}, deadline time.Time) error {
	if isClosed(done) {
		return nil
	}
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-c.closing:
		return ErrClosed
	case <-timer.C:
		if isClosed(done) {
			return nil
		}
		return c.errNoAnswer()
	}
}

// stopped says why a call must end now, if it must.
func (c *Client) stopped(ctx context.Context) error {
	if isClosed(c.closing) {
		return ErrClosed
	}
	return ctx.Err()
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// waitUntil says whether done was closed by the deadline.
func waitUntil(done <-chan struct{}, deadline time.Time) bool {
	if isClosed(done) {
		return true
	}
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	select {
	case <-done:
		return true
	case <-timer.C:
		return isClosed(done)
	}
}
