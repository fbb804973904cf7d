package conformance

import (
	"errors"
	"fmt"
	"slices"

	"github.com/anylock/anylock/backend"
)

// queueInOrder puts claims in their queues in the given order: in one batch if the driver says that
// it keeps the order, and otherwise one after the other.
func (d *driver) queueInOrder(claims []backend.Claim) (standings []backend.Standing) {
	size := 1
	if d.conn.Info().OrdersClaims {
		size = backend.MaxBatch
	}
	for batch := range slices.Chunk(claims, size) {
		answers := callBatch(d, "Acquire", d.conn.Acquire, batch)
		keepStandings(batch, answers)
		standings = append(standings, answers...)
	}
	return standings
}

func acquireKeepsTheOrder(t *trial) {
	const shared, granted, waiting = backend.Unlimited, backend.Granted, backend.Waiting
	var claims []backend.Claim
	var want []backend.State
	for _, c := range []struct {
		name  string
		limit int
		state backend.State
	}{
		{"x", 1, granted}, {"read", shared, granted}, {"x", 1, waiting}, {"read", shared, granted},
		{"permit", 2, granted}, {"read", 1, waiting}, {"permit", 2, granted}, {"x", 1, waiting},
		{"read", shared, waiting}, {"permit", 2, waiting}, {"x", 1, waiting},
	} {
		cl := newClaim(c.name, c.limit)
		// The IDs fall, so that a driver which orders claims by their IDs fails in every run.
		cl.ID = fmt.Sprintf("%02x%s", 0xff-len(claims), cl.ID[2:])
		claims, want = append(claims, cl), append(want, c.state)
	}
	a, b := t.openDriver(), t.openDriver()
	var got []backend.State
	for _, s := range a.queueInOrder(claims) {
		got = append(got, s.State)
	}
	a.gave("Acquire of several claims on each name", describe(got...), describe(want...))

	onName := func(name string) []backend.Claim {
		return slices.DeleteFunc(slices.Clone(claims), func(cl backend.Claim) bool { return cl.Name != name })
	}
	for _, name := range []string{"x", "read", "permit"} {
		sent := onName(name)
		var positions []int
		for _, e := range b.inspect(name) {
			positions = append(positions, slices.IndexFunc(sent, func(cl backend.Claim) bool { return cl.ID == e.ID }))
		}
		t.expect(len(positions) == len(sent) && slices.IsSorted(positions) && positions[0] == 0,
			"Inspect gave the %d claims on %q in the order %v", len(sent), name, positions)
	}
	order := t.grantInTurn(onName("x"), func(int) *driver { return a })
	t.expect(slices.IsSorted(order), "the claims were granted in the order %v", order)
}

// concurrentAcquiresNeverTie makes its calls on one Conn as well as on two, as a client does when a
// driver does not order the claims of a batch.
func concurrentAcquiresNeverTie(t *trial) {
	const calls = 8
	drivers := []*driver{t.openDriver(), t.openDriver()}
	for round, limit := range []int{1, 1, 1, backend.Unlimited} {
		name := fmt.Sprint(round)
		claims, states := make([]backend.Claim, calls), make([]backend.State, calls)
		// A claim belongs to the Conn that made it. The first round has only one.
		owner := func(i int) *driver { return drivers[min(round, i%2)] }
		t.together(calls, func(i int) {
			claims[i] = newClaim(name, limit)
			states[i] = owner(i).acquire(claims[i : i+1])[0]
		})
		t.expect(!slices.Contains(states, backend.Absent), "concurrent calls of Acquire gave %s", describe(states...))
		if limit == 1 {
			t.grantInTurn(claims, owner)
			continue
		}
		t.expect(!slices.Contains(states, backend.Waiting), "concurrent calls of Acquire for readers gave %s", describe(states...))
		queued := len(drivers[0].inspect(name))
		t.expect(queued == calls, "%d concurrent calls of Acquire left %d claims", calls, queued)
	}
}

// grantInTurn takes exclusive claims on one name through their grants, and returns their positions in
// the order of those. Only one may be granted at a time, and each with a higher Seq than the last.
func (t *trial) grantInTurn(claims []backend.Claim, owner func(i int) *driver) (order []int) {
	var last int64
	for range claims {
		var holders []int
		t.eventually(slack, func() error { // A driver may need more than one Check to take a grant.
			for i := range claims {
				if slices.Contains(order, i) {
					continue
				}
				if claims[i].Seq == 0 {
					state := owner(i).check(claims[i : i+1])[0]
					t.expect(state != backend.Absent, "Check did not find a waiting claim")
				}
				if claims[i].Seq != 0 {
					holders = append(holders, i)
				}
			}
			if len(holders) == 0 {
				return errors.New("none of the waiting claims is granted")
			}
			return nil
		})
		t.expect(len(holders) == 1, "the exclusive claims %v were granted together", holders)
		i := holders[0]
		t.expect(claims[i].Seq > last, "the Seq %d came after %d", claims[i].Seq, last)
		t.expect(owner(i).release(claims[i])[0], "Release did not find a granted claim")
		last, order = claims[i].Seq, append(order, i)
	}
	return order
}

// aheadCountsTheWaiters allows 0 too, which is what a driver gives that does not count.
func aheadCountsTheWaiters(t *trial) {
	a, b := t.openDriver(), t.openDriver()
	a.hold("x", 1)
	var claims []backend.Claim
	for _, limit := range []int{1, backend.Unlimited, backend.Unlimited, 2, 1} {
		claims = append(claims, newClaim("x", limit))
	}
	verify := func(method string, standings []backend.Standing, want ...int) {
		for i, s := range standings {
			b.gave(method+" behind a holder", describe(s.State), describe(backend.Waiting))
			t.expect(s.Ahead == 0 || s.Ahead == want[i], "%s gave waiter %d an Ahead of %d, want %d", method, i, s.Ahead, want[i])
		}
	}
	verify("Acquire", b.queueInOrder(claims), 0, 1, 1, 1, 2)
	b.release(claims[0])
	verify("Check", callBatch(b, "Check", b.conn.Check, claims[1:]), 0, 0, 0, 1)
}
