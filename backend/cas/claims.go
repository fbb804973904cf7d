package cas

import (
	"context"
	"fmt"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/queue"
)

// perName handles a batch's names concurrently. The link bounds their requests.
func perName[T, R any](items []T, report backend.Report[R], name func(*T) string, handle func(string, []T, backend.Report[R]) error) error {
	batch.Run(batch.Split(items, report, name), len(items), handle)
	return nil
}

func claimName(cl *backend.Claim) string { return cl.Name }

// editEach gives each item to one function, which returns its result and how fresh the draft must be for that.
func editEach[T, R any](c *conn, e edit, items []T, report backend.Report[R], name func(*T) string, apply func(*draft, *T) (R, freshness)) error {
	return perName(items, report, name, func(name string, items []T, report backend.Report[R]) error {
		e, results := e, make([]R, len(items))
		e.apply = func(d *draft) (need freshness) {
			for i := range items {
				result, itsNeed := apply(d, &items[i])
				results[i], need = result, max(need, itsNeed)
			}
			return need
		}
		if _, err := c.editName(name, e); err != nil {
			return err
		}
		for i, result := range results {
			report(i, result, nil)
		}
		return nil
	})
}

func (c *conn) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return perName(claims, report, claimName, func(name string, claims []backend.Claim, report backend.Report[backend.Standing]) error {
		if err := c.admit(name, claims); err != nil {
			return err
		}
		c.giveWay(ctx, name)
		refusals := make([]error, len(claims))
		d, err := c.editName(name, edit{ctx: ctx, lane: usual, apply: func(d *draft) freshness {
			for i := range claims {
				refusals[i] = d.enqueue(&claims[i])
			}
			return recent
		}})
		if err != nil {
			return err
		}
		c.reportStandings(d, claims, func(i int, s backend.Standing, _ error) {
			s.NoResult = claims[i].SeeksResult && s.State == backend.Granted && d.Result == nil
			report(i, s, refusals[i])
		})
		return nil
	})
}

// enqueue replaces the claim if it is there, which it is when its first number was below the floor.
func (d *draft) enqueue(cl *backend.Claim) error {
	d.remove(cl.ID)
	added := claim{ID: cl.ID, Seq: d.Seq + 1, Limit: cl.Limit, TTL: cl.TTL.Milliseconds(), Since: cl.Since.UnixMicro(), Owner: []byte(cl.Owner), Value: cl.Value}
	full := d.fits(added.size())
	last := len(d.Claims)
	d.Claims = append(d.Claims, added)
	if useless := cl.NoWait && !d.isGranted(last); useless || full != nil {
		if d.Claims = d.Claims[:last]; useless {
			return nil
		}
		return full
	}
	d.Seq++
	d.renew(&d.Claims[last])
	d.needsFloor = d.from.version != "" && !d.Floored
	return nil
}

// admit counts claims against MaxNames.
func (c *conn) admit(name string, claims []backend.Claim) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.slotOf(name)
	if len(s.own) == 0 {
		if c.claimed >= c.config.MaxNames {
			return fmt.Errorf("%w: this client holds or waits for %d names, which is as many as it may renew on this store", backend.ErrInvalid, c.claimed)
		}
		c.claimed++
	}
	for i := range claims {
		s.own[claims[i].ID] = claims[i].TTL
	}
	return nil
}

// disown is called under conn.mu.
func (c *conn) disown(name, id string) {
	if s := c.slots[name]; s != nil && len(s.own) > 0 {
		if delete(s.own, id); len(s.own) == 0 {
			c.claimed--
		}
	}
}

func (c *conn) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return perName(claims, report, claimName, func(name string, claims []backend.Claim, report backend.Report[backend.Standing]) error {
		d, err := c.editName(name, edit{ctx: ctx, lane: usual, apply: func(d *draft) freshness {
			for i := range claims {
				// An old read may have the claim in the place that it had before it queued again.
				if at := d.index(claims[i].ID); at < 0 || d.Claims[at].ref() != claims[i].Ref {
					return latest
				}
			}
			return recent
		}})
		if err == nil {
			c.reportStandings(d, claims, report)
		}
		return err
	})
}

func (c *conn) reportStandings(d *draft, claims []backend.Claim, report backend.Report[backend.Standing]) {
	entries, watches := d.entries(), has[Watcher](c.link)
	for i := range claims {
		cl := &claims[i]
		at := d.index(cl.ID)
		s := queue.Standing(entries, at)
		if at >= 0 {
			s.Ref = d.Claims[at].ref()
		}
		c.mu.Lock()
		if s.State == backend.Absent {
			c.disown(cl.Name, cl.ID)
		} else if s.State == backend.Waiting && watches && s.Ahead < watchers {
			s.Wait = c.waitFor(cl.Name, &d.Claims[at], d)
		}
		c.mu.Unlock()
		report(i, s, nil)
	}
}

func (c *conn) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	return editEach(c, edit{ctx: ctx, lane: renewing}, claims, report, claimName, func(d *draft, cl *backend.Claim) (backend.Renewal, freshness) {
		i := d.index(cl.ID)
		alive := i >= 0 && (cl.Seq == 0 || d.holder(cl.ID, cl.Seq) != nil)
		if alive {
			d.renew(&d.Claims[i])
		}
		return backend.Renewal{Alive: alive}, latest
	})
}

func (c *conn) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	c.mu.Lock()
	for i := range claims {
		c.disown(claims[i].Name, claims[i].ID)
	}
	c.mu.Unlock()
	return editEach(c, edit{ctx: ctx, lane: releasing}, claims, report, claimName, func(d *draft, cl *backend.Claim) (bool, freshness) {
		return d.remove(cl.ID), latest
	})
}

func itself(name *string) string { return *name }

func (c *conn) Inspect(ctx context.Context, names []string, report backend.Report[[]backend.Entry]) error {
	return editEach(c, edit{ctx: ctx, lane: usual, reads: true}, names, report, itself, func(d *draft, _ *string) ([]backend.Entry, freshness) {
		return d.entries(), recent
	})
}

// asHolder makes a change if a claim has its grant.
func (c *conn) asHolder(ctx context.Context, cl *backend.Claim, change func(*draft, *claim) error) (bool, error) {
	var held bool
	var refusal error
	if _, err := c.editName(cl.Name, edit{ctx: ctx, lane: usual, apply: func(d *draft) freshness {
		holder := d.holder(cl.ID, cl.Seq)
		if held, refusal = holder != nil, nil; held {
			refusal = change(d, holder)
			d.changed = d.changed || refusal == nil
		}
		return latest
	}}); err != nil {
		return false, err
	}
	return held, refusal
}

func (c *conn) SetValue(ctx context.Context, cl backend.Claim) (bool, error) {
	return c.asHolder(ctx, &cl, func(d *draft, holder *claim) error {
		changed := *holder
		changed.Value, changed.Since = cl.Value, cl.Since.UnixMicro()
		err := d.fits(changed.size() - holder.size())
		if err == nil {
			*holder = changed
		}
		return err
	})
}
