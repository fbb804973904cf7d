package cas

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
)

const (
	// linger is how long an idle record is kept, since a name that is used again then takes one write and not three.
	linger    = 2 * time.Second
	tidyEvery = 250 * time.Millisecond
	// A conn deletes what it has written if that ends within horizon, and leaves the rest to sweeps. A claim
	// is nearly always released by its own client, so it is not worth remembering for long.
	horizon, claimHorizon = time.Minute, 4 * time.Second
	maxTombs              = 20_000
	// lastTidying is how long Close may spend on it.
	lastTidying = time.Second
)

// A janitor is a conn's clean-up. conn.mu guards it.
type janitor struct {
	running  bool
	tombs    map[string]tomb // by key
	sweepDue bool            // the floor says so
	sweep    *sweep          // nil unless this conn is making one
	turn     chan struct{}   // full while it tidies, and after Close
}

// A tomb is a record that is of no use from some time on, unless it is written again.
type tomb struct {
	key, version string
	seq          int64
	from         instant
}

// startJanitor is called under conn.mu.
func (c *conn) startJanitor() {
	if c.janitor.running {
		return
	}
	c.janitor.running = c.tasks.start(func() {
		for more := true; more; {
			c.machine.Sleep(c.tasks.life, tidyEvery, nil)
			ctx, cancel := context.WithTimeout(c.tasks.life, c.tasks.timeout)
			if c.janitor.takeTurn(ctx) {
				c.tidy(ctx, false)
				<-c.janitor.turn
			}
			cancel()
			c.mu.Lock()
			j := &c.janitor
			more = c.tasks.life.Err() == nil && (len(c.slots)+len(j.tombs) > 0 || j.sweep != nil)
			j.running = more
			c.mu.Unlock()
		}
	})
}

func (j *janitor) takeTurn(ctx context.Context) bool {
	select {
	case j.turn <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

// tidyLast has even a process that lives for one lock do its share.
func (c *conn) tidyLast(ctx context.Context) {
	if has[Store](c.link) {
		ctx, cancel := context.WithTimeout(ctx, min(lastTidying, c.tasks.timeout/4))
		defer cancel()
		// The janitor may be in the middle of a page, and then only it knows where the sweep is.
		if c.tidy(ctx, true); c.janitor.takeTurn(ctx) {
			c.handOverSweep(ctx)
		}
	}
}

// tidy reports no error, since a later run or another client does what it has left.
func (c *conn) tidy(ctx context.Context, closing bool) {
	now, _ := c.clock.estimate()
	c.dropSlots(now, closing)
	c.sweepPage(ctx)
	c.deleteTombs(ctx)
}

func (c *conn) dropSlots(now moment, closing bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	local := c.machine.Now()
	for name, s := range c.slots {
		kept := linger
		for _, ttl := range s.own {
			kept = max(kept, ttl)
		}
		idle := s.rounds == 0 && (closing || local.Sub(s.used) >= kept)
		if s.watch.stop != nil && (idle || local.Sub(s.watch.neededAt) >= linger) {
			s.watch.stop()
		}
		if idle {
			c.claimed -= min(len(s.own), 1)
			delete(c.slots, name)
			c.bury(s.key, s.known, now)
		}
	}
}

// bury notes a record that is of no use, or that this conn has written and soon will be. It is called under conn.mu.
func (c *conn) bury(key string, v *view, now moment) {
	s := &v.state
	if s.Format == 0 || v.lease.Holder != s.Shown && v.lease.Holder != "" || len(c.janitor.tombs) >= maxTombs {
		return
	}
	t, within := tomb{key: key, version: v.version, seq: s.Seq}, horizon
	if s.Pause != nil {
		t.from = s.Pause.Expires
	} else if s.Result != nil {
		t.from = s.Result.Expires.add(c.config.Skew)
	}
	for i := range s.Claims {
		within = claimHorizon
		if t.from = max(t.from, s.Claims[i].Expires.add(c.config.Skew)); s.Claims[i].Heartbeat != "" {
			return
		}
	}
	if t.from <= now.earliest || v.wrote && t.from <= now.earliest.add(within) {
		c.janitor.tombs[key] = t
		c.startJanitor()
	}
}

func (c *conn) dueTombs(now moment) []tomb {
	c.mu.Lock()
	defer c.mu.Unlock()
	due := slices.DeleteFunc(slices.Collect(maps.Values(c.janitor.tombs)), func(t tomb) bool { return t.from > now.earliest })
	slices.SortFunc(due, func(a, b tomb) int { return strings.Compare(a.key, b.key) })
	return due
}

// deleteTombs raises the floor first, so that a name's tokens go on rising when its record is made again.
func (c *conn) deleteTombs(ctx context.Context) {
	if now, _ := c.clock.estimate(); len(c.dueTombs(now)) == 0 {
		return
	}
	now, failure := c.clock.read(ctx) // Only a fresh reading may end a claim.
	due := c.dueTombs(now)
	if failure == nil {
		_, failure = c.edit(c.floor, &edit{ctx: ctx, lane: tidying, apply: func(floor *draft) freshness {
			for _, t := range due {
				if t.seq > floor.Seq {
					floor.Seq, floor.changed = t.seq, true
				}
			}
			return guessed // The floor never falls.
		}})
	}
	_ = forEach(due, func(t *tomb) error {
		err := failure
		if err == nil {
			err = c.delete(ctx, tidying, t.key, t.version)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if (err == nil || !errors.Is(c.Classify(err), backend.ErrUnavailable)) && c.janitor.tombs[t.key] == *t {
			delete(c.janitor.tombs, t.key)
		}
		return nil
	})
}

func (c *conn) delete(ctx context.Context, in lane, key, version string) error {
	if err := c.link.use(ctx, in, func(s Store) error { return s.Delete(ctx, key, version) }); !errors.Is(err, ErrConflict) {
		return err
	}
	return nil
}
