package conformance

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
)

func (t *trial) openSeveral(n int) []*anylock.Client {
	clients := make([]*anylock.Client, n)
	for i := range clients {
		clients[i] = t.open()
	}
	return clients
}

func oneExclusiveHolder(t *trial) {
	clients := t.openSeveral(3)
	held := t.lock(clients[0], "x")
	t.busy(clients[0], "x")
	t.busy(clients[0], "x", anylock.Fair())
	t.busy(clients[1], "x")
	t.unlock(clients[0], held)

	var inside, last atomic.Int64
	t.together(12, func(i int) {
		c := clients[i%3]
		var opts []anylock.Option
		if i%4 == 0 {
			opts = append(opts, anylock.Fair())
		}
		for range 15 {
			lease := t.lock(c, "x", opts...)
			t.expect(inside.Add(1) == 1, "two holders at once")
			before := last.Swap(lease.Token())
			t.expect(lease.Token() > before, "token %d came after %d", lease.Token(), before)
			time.Sleep(200 * time.Microsecond)
			inside.Add(-1)
			t.unlock(c, lease)
		}
	})
}

func readersExcludeWriters(t *trial) {
	a, b, c := t.open(), t.open(), t.open()
	first, second := t.lock(a, "x", anylock.Shared()), t.lock(b, "x", anylock.Shared())
	t.free(a, "x", anylock.Shared())
	t.busy(c, "x")

	writer := t.begin(c, "x")
	t.queue(a, "x", 2, 1)
	t.busy(a, "x", anylock.Shared()) // or readers could starve the writer
	late := []*pending{t.begin(a, "x", anylock.Shared()), t.begin(b, "x", anylock.Shared())}
	t.queue(a, "x", 2, 3)

	t.unlock(b, second)
	writer.stillWaits()
	t.unlock(a, first)
	written := writer.granted(slack)
	t.expect(written.Token() > max(first.Token(), second.Token()), "a writer's token is not above the readers' before it")
	late[0].stillWaits()
	t.unlock(c, written)
	late[0].granted(slack)
	late[1].granted(slack)
}

func permitsAdmitAtMostN(t *trial) {
	clients := t.openSeveral(3)
	a, three := clients[0], anylock.Permits(3)
	// Whichever holder leaves, the waiter gets its permit.
	for leaver := range 3 {
		held := []*anylock.Lease{t.lock(a, "x", three), t.lock(a, "x", three), t.lock(a, "x", three)}
		t.busy(clients[1], "x", three)
		t.busy(clients[1], "x")
		waiter := t.begin(clients[1], "x", three)
		t.queue(a, "x", 3, 1)
		t.unlock(a, held[leaver])
		t.unlock(clients[1], waiter.granted(slack))
		t.unlock(a, held[(leaver+1)%3])
		t.unlock(a, held[(leaver+2)%3])
	}

	var inside atomic.Int64
	hold := func(c *anylock.Client, d time.Duration) {
		lease := t.lock(c, "x", three)
		t.expect(inside.Add(1) <= 3, "more than 3 holders of Permits(3)")
		time.Sleep(d)
		inside.Add(-1)
		t.unlock(c, lease)
	}
	t.together(9, func(i int) {
		for range 8 {
			hold(clients[i%3], 3*time.Millisecond)
		}
	})
	// A burst goes in one batch, and most of it is parked.
	t.together(crowd, func(int) { hold(a, 20*time.Millisecond) })

	t.lock(a, "one", anylock.Permits(1))
	t.busy(clients[1], "one", three)
	t.busy(clients[1], "one", anylock.Shared())
	for _, opts := range [][]anylock.Option{{anylock.Permits(0)}, {three, anylock.Shared()}} {
		_, err := a.TryLock(t.ctx, "y", opts...)
		t.is(err, anylock.ErrInvalid, "a wrong use of Permits")
	}
}

func tokensRise(t *trial) {
	var last int64
	rises := func(c *anylock.Client) {
		token := t.free(c, "x")
		t.expect(token > last, "token %d came after %d", token, last)
		last = token
	}
	a, b := t.open(), t.open()
	for range 10 {
		rises(a)
		rises(b)
	}
	last = max(last, t.free(a, "x", anylock.Shared()), t.free(b, "x", anylock.Permits(2)))
	rises(a)
	t.ok(a.Close())
	t.clean(b)
	rises(t.open())
}

func namesAreBytes(t *trial) {
	long := strings.Repeat("\xff", 511)
	names := []string{
		"job", "Job", "job ", " job", "job1", "job/1", "/job", "job/", "job//1", "job/0000000000", "job:1",
		"{job}", "{}", "}{", "a{b}c", ".", "..", "../job", "🔒", "🔑", "é", "e", "e\u0301", "\x00", "\x00\x00", "\x00ojob",
		"\n", "%", "%41", "=41", "A", "_", "*", "?x=1#", "'; DROP TABLE x; --", `\`, "]] .. error() --",
		"=seq", "zookeeper", "lock-0000000001", "CON", "<script>", long + "a", long + "b",
	}
	a, b := t.open(), t.open()
	held := map[string]*anylock.Lease{}
	for _, name := range names {
		lease, err := a.TryLock(t.ctx, name)
		t.ok(err)
		held[name] = lease
	}
	listed := 0
	for s, err := range b.List(t.ctx, "") {
		t.ok(err)
		t.expect(held[s.Name] != nil && len(s.Holders) == 1, "List gave %.40q with %d holders", s.Name, len(s.Holders))
		listed++
	}
	t.expect(listed == len(names), "List gave %d of %d names", listed, len(names))
	t.forEach(len(names), func(i int) {
		t.busy(b, names[i])
		t.unlock(a, held[names[i]])
		t.free(b, names[i], anylock.Shared())
	})
	for _, name := range []string{"", long + "ab"} {
		_, err := a.TryLock(context.Background(), name)
		t.is(err, anylock.ErrInvalid, "a name of the wrong length")
	}
}

func namespacesAreIndependent(t *trial) {
	t.purgeLater(t.namespace + "2")
	a, b := t.open(), t.open(anylock.WithNamespace(t.namespace+"2"))
	t.lock(a, "x")
	t.lock(a, "2x")
	for s, err := range b.List(t.ctx, "") {
		t.ok(err)
		t.errorf("%q is listed in another namespace", s.Name)
	}
	t.free(b, "x")
}

// namespacesAreText tries namespaces that a path or a URL would read as something else.
// A driver may refuse one, but must not half work with it. None leads above the trial's
// own namespace, which would then be purged with it.
func namespacesAreText(t *trial) {
	suffixes := []string{"/", "//a", "/./a", "/a/../b", "/a/..", ":a:", "."}
	t.forEach(len(suffixes), func(i int) {
		namespace := fmt.Sprint(t.namespace, "-", i, suffixes[i])
		probe, err := t.newClient(route{}, anylock.WithNamespace(namespace))
		if err == nil {
			err = errors.Join(probe.Ping(t.ctx), probe.Close())
		}
		if errors.Is(err, anylock.ErrInvalid) {
			return
		}
		t.purgeLater(namespace)
		t.faults.note("the namespace is %s", namespace)
		a, b := t.open(anylock.WithNamespace(namespace)), t.open(anylock.WithNamespace(namespace))
		held := t.lock(a, "x")
		t.busy(b, "x")
		waiter := t.beginAgainst(held, b, "x")
		t.queue(a, "x", 1, 1)
		listed := 0
		for _, err := range b.List(t.ctx, "") {
			t.ok(err)
			listed++
		}
		t.expect(listed == 1, "in the namespace %s List gave %d locks, want 1", namespace, listed)
		t.unlock(a, held)
		waiter.succeeds(slack)
		t.once(a, "k", longTTL, []byte("a"), []byte("a"), true)
		t.once(b, "k", longTTL, []byte("b"), []byte("a"), false)
		t.ok(errors.Join(a.Close(), b.Close()))
	})
}
