package conformance

import (
	"fmt"
	"slices"

	"github.com/anylock/anylock/backend"
)

// crowd is enough claims on one name for a driver to stop reading the queue whole.
const crowd = 40

// share queues claims that are not exclusive, in one batch if the driver takes that.
func (d *driver) share(claims []backend.Claim) {
	size := 1
	if info := d.conn.Info(); info.OrdersClaims || info.GroupsSharers {
		size = backend.MaxBatch
	}
	for batch := range slices.Chunk(claims, size) {
		d.t.expect(!slices.Contains(d.acquire(batch), backend.Absent), "Acquire left out a claim that may wait")
	}
}

// admits queues n more claims on a name, of which some must be granted, and returns the rest.
func (d *driver) admits(name string, limit, n, want int) (waiting []backend.Claim) {
	claims := make([]backend.Claim, n)
	for i := range claims {
		claims[i] = newClaim(name, limit)
	}
	d.share(claims)
	waiting = slices.DeleteFunc(claims, func(cl backend.Claim) bool { return cl.Seq != 0 })
	d.t.expect(n-len(waiting) == want, "of %d more claims on %q, Acquire granted %d, want %d", n, name, n-len(waiting), want)
	return waiting
}

func aCrowdKeepsTheGrantRule(t *trial) {
	a, b := t.openDriver(), t.openDriver()
	a.admits("read", backend.Unlimited, crowd, crowd)
	a.admits("read", backend.Unlimited, 2, 2)
	b.gave("Acquire behind readers", describe(b.acquire([]backend.Claim{newClaim("read", 1)})...), describe(backend.Waiting))
	a.admits("read", backend.Unlimited, 2, 0)

	// The smallest limit is that of the first claim, and binds only while that stays.
	strictest := b.hold("permit", crowd+3)
	a.admits("permit", 2*crowd, crowd, crowd)
	waiting := a.admits("permit", 2*crowd, 5, 2)
	for _, e := range b.inspect("permit") {
		waits := slices.ContainsFunc(waiting, func(cl backend.Claim) bool { return cl.ID == e.ID })
		t.expect(e.Granted != waits, "Inspect and Acquire disagree on which claims of a batch were granted")
	}
	a.release(waiting...)
	b.release(strictest)
	a.admits("permit", 2*crowd, 5, 5)
}

// aBatchWithClaimsBehindKeepsTheGrantRule gives the claims that are Behind the lowest IDs. A driver that
// breaks ties by ID must not grant the others without having seen them.
func aBatchWithClaimsBehindKeepsTheGrantRule(t *trial) {
	const permits = 3
	a, claims := t.openDriver(), make([]backend.Claim, 16)
	for i := range claims {
		claims[i] = newClaim("x", permits)
		claims[i].ID, claims[i].Behind = fmt.Sprintf("%02x%s", 0xff-i, claims[i].ID[2:]), i >= len(claims)/2
	}
	a.share(claims)
	waits := func(cl backend.Claim) bool { return cl.Seq == 0 }
	waiting := slices.DeleteFunc(slices.Clone(claims), func(cl backend.Claim) bool { return !waits(cl) })
	a.check(waiting)
	holders := len(slices.DeleteFunc(slices.Concat(claims, waiting), waits))
	t.expect(holders == permits, "Acquire and Check granted %d claims of a batch with %d permits", holders, permits)
}

// aLongQueueGoesInOrder has two clients take turns in a queue. It sets Behind as a client would.
func aLongQueueGoesInOrder(t *trial) {
	drivers := []*driver{t.openDriver(), t.openDriver()}
	claims, orders := make([]backend.Claim, crowd), make([]int64, crowd)
	for i := range claims {
		claims[i] = newClaim("x", 1)
		claims[i].Behind = i > 8
		d := drivers[i%2]
		standings := callBatch(d, "Acquire", d.conn.Acquire, claims[i:i+1])
		t.expect((keepStandings(claims[i:i+1], standings)[0] == backend.Granted) == (i == 0), "Acquire gave claim %d the wrong state", i)
		orders[i] = standings[0].Order
		t.expect(i < 2 || orders[i] == 0 || orders[i] > orders[i-2], "Acquire gave the Order %d after %d", orders[i], orders[max(i-2, 0)])
	}
	const forced = 6
	for i := range 12 {
		d, next := drivers[i%2], drivers[(i+1)%2]
		if i == forced-1 {
			d.force(claims[forced])
			next.checkUntil("Check of a claim that was removed", claims[forced:forced+1], backend.Absent)
		}
		if i == forced {
			continue
		}
		for _, behind := range []int{i + 2, i + 3, crowd - 1} {
			if owner := drivers[behind%2]; behind != forced {
				s := callBatch(owner, "Check", owner.conn.Check, claims[behind:behind+1])
				owner.gave("Check behind another claim", describe(keepStandings(claims[behind:behind+1], s)...), describe(backend.Waiting))
				t.expect(s[0].Order == 0 || s[0].Order == orders[behind], "Check changed an Order from %d to %d", orders[behind], s[0].Order)
			}
		}
		t.grantInTurn(claims[i:i+1], func(int) *driver { return d })
	}
}

// aRemovedWaiterIsNotGranted removes a waiter just before its turn, while it is in Wait.
func aRemovedWaiterIsNotGranted(t *trial) {
	a, b := t.openDriver(), t.openDriver()
	for range 5 {
		held, claims := a.hold("x", 1), []backend.Claim{newClaim("x", 1)}
		standings := callBatch(b, "Acquire", b.conn.Acquire, claims)
		b.gave("Acquire of a held lock", describe(keepStandings(claims, standings)...), describe(backend.Waiting))
		t.together(2, func(i int) {
			if i == 0 {
				t.sleep(slack / 40)
				a.force(claims[0])
				a.release(held)
			} else if wait := standings[0].Wait; wait != nil {
				seq, _ := wait(t.within(slack / 10))
				t.expect(seq == 0, "Wait granted a claim that had been removed")
			}
		})
		b.release(claims...)
	}
}
