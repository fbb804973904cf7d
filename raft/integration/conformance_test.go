//go:build unix

package integration

import (
	"context"
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/anylock/anylock/conformance"
)

func (c *cluster) toLeader(name string, strike, mend func(*process) error) conformance.Fault {
	var struck *process
	return conformance.Fault{Name: name, Available: true,
		Inject: func(ctx context.Context) (err error) {
			if struck, err = c.leader(ctx); err != nil {
				return err
			}
			return strike(struck)
		},
		Heal: func(ctx context.Context) error {
			if struck == nil {
				return nil
			}
			return errors.Join(mend(struck), c.whole(ctx))
		}}
}

func (c *cluster) toAll(name string, strike, mend func(*process) error) conformance.Fault {
	return conformance.Fault{Name: name,
		Inject: func(context.Context) error { return c.each(strike) },
		Heal:   func(ctx context.Context) error { return errors.Join(c.each(mend), c.whole(ctx)) }}
}

// rollingRestart does as the docs say: it waits only for the Ping of the node that it has restarted.
func (c *cluster) rollingRestart() conformance.Fault {
	return conformance.Fault{Name: "rolling restart", Planned: true, Available: true, Heal: c.whole,
		Inject: func(ctx context.Context) error {
			return c.each(func(p *process) error { return errors.Join(p.stop(), p.start(), poll(ctx, p.ping)) })
		}}
}

func (c *cluster) fullDisks() conformance.Fault {
	f := c.toAll("store full", (*process).fillDisk, (*process).freeDisk)
	f.Refusal = syscall.EFBIG.Error()
	return f
}

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		c := startCluster(t)
		return conformance.Store{Name: "Raft", URL: c.url(), Addrs: c.addresses, Lateness: 100 * time.Millisecond, Capacity: 10_000,
			Faults: []conformance.Fault{
				c.toAll("server paused", (*process).pause, (*process).resume),
				c.toAll("server killed", (*process).kill, (*process).start),
				c.toLeader("leader killed", (*process).kill, (*process).start),
				c.toLeader("leader paused", (*process).pause, (*process).resume),
				c.toLeader("leader cut off", c.isolate, c.reunite),
				c.toLeader("leader restarted empty", (*process).wipe, (*process).start),
				c.toLeader("leader full", (*process).fillDisk, (*process).freeDisk),
				c.fullDisks(),
				c.rollingRestart(),
			}}
	})
}
