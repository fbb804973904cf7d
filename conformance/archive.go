package conformance

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/optional"
)

// A driver need not be a backend.Archive. These cases end once it has said that it is none.

func forgetNeedsTheSeq(t *trial) {
	a, b := t.openDriver(), t.openDriver()
	archive, held := optional.Archive(a.conn), a.hold("k", 1)
	was, err := archive.Forget(t.within(timeout), held)
	if errors.Is(err, errors.ErrUnsupported) {
		return
	}
	a.ok("Forget", err)
	t.expect(was, "Forget of no result says that a holder does not hold")
	t.expect(a.remember(held, "kept"), "Remember says that a holder does not hold")
	for i, wrong := range append(wrongSeqs(held), held) {
		if wrong.Seq == held.Seq {
			b.force(held)
		}
		was, err := archive.Forget(t.within(timeout), wrong)
		a.ok("Forget", err)
		t.expect(!was, "Forget %d says that a claim holds, which has the wrong Seq or was removed", i)
		b.gave("Recall after a Forget without the grant", b.recall("k"), "kept")
	}
}

func (t *trial) recalls(c *anylock.Client, key, want string, wantFound bool) {
	got, found, err := c.Recall(t.ctx, key)
	t.ok(err)
	t.expect(string(got) == want && found == wantFound, "Recall(%q) gave %.20q and %t, want %.20q and %t", key, got, found, want, wantFound)
}

func forgetMakesOnceRunAgain(t *trial) {
	a, b := t.open(), t.open()
	t.recalls(b, "k", "", false)
	t.once(a, "empty", longTTL, nil, nil, true)
	t.recalls(b, "empty", "", true)
	t.lock(a, "k") // keys are apart from lock names
	for round := range 5 {
		result := fmt.Append(nil, round)
		t.once(b, "k", longTTL, result, result, true)
		t.recalls(a, "k", string(result), true)
		if err := a.Forget(t.ctx, "k"); errors.Is(err, errors.ErrUnsupported) {
			return
		} else if t.ok(err); round == 0 {
			t.ok(a.Forget(t.ctx, "k")) // which is safe to repeat
			t.recalls(b, "k", "", false)
		}
	}
	t.recalls(b, "empty", "", true)
}

func forgetWaitsForTheFunction(t *trial) {
	a, b := t.open(), t.open()
	if errors.Is(b.Forget(t.ctx, "k"), errors.ErrUnsupported) {
		return
	}
	forgotten := make(chan error, 1)
	_, _, err := a.Once(t.ctx, "k", longTTL, func(ctx context.Context) ([]byte, error) {
		t.is(a.Forget(ctx, "k"), anylock.ErrDeadlock, "Forget inside its key's Once")
		t.workers.Go(func() { forgotten <- b.Forget(t.ctx, "k") })
		t.sleep(200 * time.Millisecond)
		t.expect(len(forgotten) == 0, "Forget returned while the function ran")
		return []byte("done"), nil
	})
	t.ok(err)
	t.ok(<-forgotten)
	t.recalls(a, "k", "", false)
}

func resultsListsTheRecords(t *trial) {
	a, b := t.open(), t.open()
	start := time.Now()
	keeps := map[string]time.Duration{"order/{*}\x00\xff": time.Hour, "order/": 48 * time.Hour, "other": time.Hour, "order/forgotten": time.Hour}
	for i := range 70 { // more than a batch
		keeps[fmt.Sprint("order/", i)] = 10 * time.Minute
	}
	keys := slices.Sorted(maps.Keys(keeps))
	t.together(len(keys), func(i int) { t.once(a, keys[i], keeps[keys[i]], []byte(keys[i]), []byte(keys[i]), true) })
	t.lock(a, "order/lock")
	if err := a.Forget(t.ctx, "order/forgotten"); !errors.Is(err, errors.ErrUnsupported) {
		t.ok(err)
	}
	for prefix, want := range map[string]int{"": 73, "order/": 72, "order/{*": 1, "order/*": 0} {
		listed := map[string]bool{}
		for r, err := range b.Results(t.ctx, prefix) {
			if errors.Is(err, errors.ErrUnsupported) {
				return
			}
			t.ok(err)
			keep := keeps[r.Key]
			t.expect(keep > 0 && r.Size == len(r.Key) && !listed[r.Key], "Results(%q) gave %+v, which is wrong or a repeat", prefix, r)
			t.expect(r.Expires.After(start.Add(keep-slack)) && r.Expires.Before(time.Now().Add(keep+keep/16+slack+t.store.Lateness)),
				"a record to be kept for %v expires in %v", keep, time.Until(r.Expires))
			listed[r.Key] = true
		}
		t.expect(len(listed) == want && !listed["order/forgotten"], "Results(%q) gave %d records, want %d", prefix, len(listed), want)
	}
}
