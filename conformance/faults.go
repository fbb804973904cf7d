package conformance

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/anylock/anylock"
)

// recovery is how long a store may take to serve again, after a fault or its end.
const recovery = 6 * slack

// serverFault has two holders, each with a waiter: one whose TTL the fault
// outlasts, and one whose TTL outlasts the fault.
func serverFault(t *trial, f Fault) {
	impatient := anylock.WithTimeout(quick)
	holders := []*anylock.Client{t.openShort(impatient), t.open(impatient)}
	b := t.open(impatient, anylock.WithDefaultTTL(8*shortTTL))
	before := t.lock(b, "token")
	t.release(b, before)

	heal := t.prepare(f)
	var held []*anylock.Lease
	var waiters []*pending
	for i, c := range holders {
		held = append(held, t.lock(c, fmt.Sprint(i)))
		waiters = append(waiters, t.beginAgainst(held[i], b, fmt.Sprint(i)))
		t.queue(c, fmt.Sprint(i), 1, 1)
	}
	var renewed []*anylock.Lease
	if f.Renews { // claims of every kind, since a store may refuse to renew only some
		c := holders[0]
		renewed = append(renewed, held[0], t.lock(c, "shared", anylock.Shared()), t.lock(c, "permit", anylock.Permits(2)))
		t.begin(c, "shared")
		t.queue(c, "shared", 1, 1)
	}
	serves := func(name string) *anylock.Lease { return t.begin(b, name).granted(recovery) }

	start := time.Now()
	t.strike(f)
	struck := time.Now()
	if f.Available {
		t.together(24, func(i int) { serves(fmt.Sprint("during", i)) }) // so many reach every shard
		t.figure("recovery_ms", float64(time.Since(start).Milliseconds()))
	}
	if f.Refusal != "" {
		t.refuses(b, f.Refusal)
	}
	t.sleep(time.Until(struck.Add(held[0].TTL() + quick/2)))
	for _, lease := range renewed {
		t.ok(lease.Err())
	}
	heal()
	t.follows(before, serves("token"))
	if !f.Forgets && time.Since(start) < held[1].TTL()/2 {
		t.ok(held[1].Err())
	}

	t.sleep(quick) // in which a waiter would find a forgotten lock free
	if waiters[0].returned() {
		t.is(t.ends(held[0].Context(), held[0].TTL()+t.lag()), anylock.ErrLost, "a lease that the store forgot")
	}
	overlaps := 0.0
	for i, c := range holders {
		_ = c.Unlock(t.ctx, held[i]) // it may have been lost
		t.follows(held[i], waiters[i].granted(recovery))
		if waiters[i].overlap != "" {
			overlaps++
			t.expect(f.Forgets, "%s", waiters[i].overlap)
		}
	}
	if t.figure("overlaps", overlaps); f.Forgets {
		t.figure("may_forget", 1)
	}
}

// refuses waits for an acquire to fail with an error that names its cause.
func (t *trial) refuses(c *anylock.Client, cause string) {
	tries := 0
	t.eventually(slack, func() error {
		tries++
		lease, err := c.TryLock(t.ctx, fmt.Sprint("refused", tries))
		if err == nil {
			_ = c.Unlock(t.ctx, lease) // the store may refuse that too
		} else if !errors.Is(err, anylock.ErrLocked) && strings.Contains(err.Error(), cause) {
			return nil
		}
		return fmt.Errorf("TryLock gave %s, want an error with %q", fmt.Sprint(err), cause)
	})
}

// prepare readies a fault, and returns the function that ends it. That is called
// even if the trial ends first, for the sake of the next.
func (t *trial) prepare(f Fault) (heal func()) {
	var once sync.Once
	heal = func() {
		once.Do(func() {
			ctx, cancel := context.WithTimeout(context.Background(), hang)
			defer cancel()
			t.ok(f.Heal(ctx))
			t.faults.note("%s: healed", f.Name)
		})
	}
	t.cleanup(heal)
	if f.Prepare != nil {
		t.ok(f.Prepare(t.ctx))
	}
	return heal
}

func (t *trial) strike(f Fault) {
	t.faults.note("%s: begins", f.Name)
	t.ok(f.Inject(t.ctx))
}
