package anylock

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/engine"
)

// Shutdown closes the client without interrupting its holders. It ends every wait with [ErrClosed] and
// refuses new calls, but leases stay valid, and can be re-entered and unlocked. It calls [Client.Close]
// once every lease has been unlocked, and the functions under [Do] and [Client.Once] have returned. For
// a lost lease it waits only as long as its holder has left to stop; see [Lease.Expires]. If ctx ends
// first it calls Close then, and its error matches ctx's too.
//
// It gives [ErrClosed] if a Close elsewhere interrupts the holders meanwhile. If ctx carries one of
// the client's own leases, it does nothing and gives [ErrDeadlock].
func (c *Client) Shutdown(ctx context.Context) error {
	for l := innermost(ctx); l != nil; l = l.outer {
		if l.client == c && l.delaysShutdown() {
			return c.fail("shutdown", l.Name(), ErrDeadlock)
		}
	}
	late := c.closeBegun.Load()
	c.drainOnce.Do(func() { close(c.draining) })
	err := c.stepUntil(ctx, c.engine.Drain, c.engine.Drained)
	c.step(func(time.Time) {
		if err == nil && !late && c.engine.Interrupted() {
			err = ErrClosed
		}
	})
	err = errors.Join(c.fail("shutdown", "", err), c.Close())
	<-c.closed
	return err
}

// delaysShutdown is true of a lost lease too, while a function runs under it.
func (l *Lease) delaysShutdown() (delays bool) {
	l.client.step(func(time.Time) { delays = l.state.HasWork() })
	return delays || l.Err() == nil
}

// Close ends every wait and every lease's context with [ErrClosed], gives the functions under
// [Do] and [Client.Once] up to the client's timeout to return, and releases what is held.
// It returns within twice the timeout, with [ErrUnavailable] if the store did not confirm
// a release.
//
// A function that is still running by then keeps its lock: its claim is left to expire, as after a
// crash, and Close returns an error that names the lock and matches [ErrLost].
//
// Close does not close a store client that was passed to a driver's New. A second Close does nothing.
func (c *Client) Close() error {
	if c.closeBegun.Swap(true) {
		return nil
	}
	defer close(c.closed)
	if c.endLife != nil {
		defer c.endLife()
	}
	c.drainOnce.Do(func() { close(c.draining) })
	close(c.closing)
	working, cancel := context.WithTimeout(context.Background(), c.timeout)
	defer cancel()
	_ = c.stepUntil(working, c.engine.Close, func() bool { return c.engine.Running() == 0 }) // ReleaseAll sees what still runs.

	// Of the second timeout, the releases get most, and the driver and the user's code the rest.
	start := time.Now()
	releasing, cancel := context.WithDeadline(context.Background(), start.Add(c.timeout*16/20))
	defer cancel()
	var left engine.Left
	var unreleased error
	releaseAll := func(now time.Time) { left = c.engine.ReleaseAll(now) }
	_ = c.stepUntil(releasing, releaseAll, func() bool { return c.engine.Unremoved() == 0 }) // Stop says what remains.
	c.step(func(now time.Time) {
		unreleased = c.engine.Stop(now)
		if c.ticker != nil {
			c.ticker.Stop()
		}
	})
	c.transport.Stop()

	disconnecting, cancel := context.WithDeadline(context.Background(), start.Add(c.timeout*18/20))
	defer cancel()
	c.disconnect(disconnecting, left)

	flushing, cancel := context.WithDeadline(context.Background(), start.Add(c.timeout*19/20))
	defer cancel()
	c.events.flush(flushing)
	c.logs.flush(flushing)

	if len(left.Names) == 0 {
		return c.fail("close", "", unreleased)
	}
	return c.fail("close", left.Names[0], errors.Join(errStillRunning(left.Names[1:]), unreleased))
}

func errStillRunning(others []string) error {
	const mostNamed = 10
	err := fmt.Errorf("%w: its function is still running, so it is left to expire", ErrLost)
	switch n := len(others); {
	case n > mostNamed:
		return fmt.Errorf("%w, as are %.80q and %d more", err, others[:mostNamed], n-mostNamed)
	case n > 0:
		return fmt.Errorf("%w, as are %.80q", err, others)
	}
	return err
}

// disconnect closes the driver's connection in a way that keeps the claims that were left.
func (c *Client) disconnect(ctx context.Context, left engine.Left) {
	disconnecter, canDisconnect := c.conn.(backend.Disconnecter)
	var err error
	switch {
	case len(left.Names) > 0 && canDisconnect:
		err = disconnecter.Disconnect(ctx)
	case len(left.Names) > 0 && c.info.Sessions: // Its Close would end the session, and the claims with it.
		time.AfterFunc(left.TTL, func() {
			ctx, cancel := context.WithTimeout(context.Background(), c.timeout)
			defer cancel()
			c.disconnect(ctx, engine.Left{})
		})
	default:
		err = c.conn.Close(ctx)
	}
	if err != nil {
		c.logLater(slog.LevelDebug, "closing the store's client", slog.Any("error", c.transport.Classify(err)))
	}
}
