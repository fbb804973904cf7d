package conformance

import (
	"fmt"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
)

// rememberAll and recallAll give a driver that is no backend.Recorder the same cases, through Remember and Recall.
func (d *driver) rememberAll(memos []backend.Memo) (answers []backend.Remembered) {
	if r, ok := d.conn.(backend.Recorder); ok {
		return callBatch(d, "RememberAll", r.RememberAll, memos)
	}
	for _, m := range memos {
		answers = append(answers, backend.Remembered{Held: d.remember(m.Claim, string(m.Result))})
	}
	return answers
}

func (d *driver) recallAll(names ...string) (results []string) {
	r, ok := d.conn.(backend.Recorder)
	if !ok {
		for _, name := range names {
			results = append(results, d.recall(name))
		}
		return results
	}
	for _, recalled := range callBatch(d, "RecallAll", r.RecallAll, names) {
		if !recalled.Found {
			recalled.Result = []byte("nothing")
		}
		results = append(results, string(recalled.Result))
	}
	return results
}

func memoOf(cl backend.Claim, result string) backend.Memo {
	return backend.Memo{Claim: cl, Result: []byte(result), Keep: time.Hour}
}

// resultsAreStoredEachByItself has two rounds, since a driver may have a quicker way for a batch in
// which all is well.
func resultsAreStoredEachByItself(t *trial) {
	a, b := t.openDriver(), t.openDriver()
	forced, renumbered := a.hold("forced", 1), a.hold("renumbered", 1)
	b.force(forced)
	next := b.hold("forced", 1)
	renumbered.Seq++
	for round, refused := range [][]backend.Memo{{memoOf(forced, "late"), memoOf(renumbered, "wrong")}, nil} {
		first, second := fmt.Sprint("first", round), fmt.Sprint("second", round)
		memos := slices.Concat([]backend.Memo{memoOf(a.hold(first, 1), "a'\x00")}, refused, []backend.Memo{memoOf(a.hold(second, 1), "")})
		waiter := []backend.Claim{newClaim(first, 1)}
		b.gave("Acquire of a held lock", describe(b.acquire(waiter)...), describe(backend.Waiting))

		for i, r := range a.rememberAll(memos) {
			m := memos[i]
			t.expect(r.Held == (m.Name == first || m.Name == second), "RememberAll gave Held %t for the claim on %q", r.Held, m.Name)
			if r.Held {
				stays := slices.ContainsFunc(b.inspect(m.Name), func(e backend.Entry) bool { return e.ID == m.ID })
				t.expect(stays != r.Released, "RememberAll gave Released %t, and Inspect disagrees", r.Released)
			}
			if r.Held && !r.Released {
				a.release(m.Claim)
			}
		}
		b.gave("RecallAll", fmt.Sprintf("%q", b.recallAll(first, "forced", second, "renumbered")), `["a'\x00" "nothing" "" "nothing"]`)
		t.grantInTurn(waiter, func(int) *driver { return b })
	}
	t.expect(b.renew(next)[0], "RememberAll removed another client's claim")
}

func noResultIsNeverWrong(t *trial) {
	a, b := t.openDriver(), t.openDriver()
	for _, names := range [][]string{{"alone"}, {"new", "among others", "newer"}} {
		done := len(names) / 2
		held := a.hold(names[done], 1)
		t.expect(a.remember(held, ""), "Remember says that a holder does not hold")
		a.release(held)
		var claims []backend.Claim
		for i, name := range names {
			claims = append(claims, newClaim(name, 1))
			_, claims[i].SeeksResult = b.conn.(backend.Recorder)
		}
		standings := callBatch(b, "Acquire", b.conn.Acquire, claims)
		b.gave("Acquire of free locks", describe(keepStandings(claims, standings)...), describe(slices.Repeat([]backend.State{backend.Granted}, len(names))...))
		t.expect(!standings[done].NoResult, "Acquire gave NoResult for a name that has one")
	}
}
