package conformance

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
)

// A driver is a backend.Conn with no client above it. Its methods end the case on an
// error, or if the Conn does not report each item of a batch exactly once.
type driver struct {
	t     *trial
	conn  backend.Conn
	ended bool // the case has closed or disconnected conn
}

func (t *trial) openDriver() *driver {
	conn, err := t.newLink(route{}).Connect(backend.Settings{Namespace: t.namespace, TTL: longTTL, Timeout: timeout})
	t.ok(err)
	d := &driver{t: t, conn: conn}
	t.cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		if !d.ended {
			_ = conn.Close(ctx)
		}
	})
	t.eventually(2*slack, func() error { return conn.Ping(t.within(timeout)) })
	return d
}

func newClaim(name string, limit int) backend.Claim {
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	return backend.Claim{Name: name, Holds: 1,
		Details: backend.Details{ID: fmt.Sprintf("%x", id), Limit: limit, TTL: longTTL, Since: time.Now(), Owner: "conformance"}}
}

func describe(states ...backend.State) string {
	var words []string
	for _, s := range states {
		words = append(words, map[backend.State]string{backend.Absent: "absent", backend.Waiting: "waiting", backend.Granted: "granted"}[s])
	}
	return fmt.Sprint(words)
}

func (d *driver) gave(call, got, want string) {
	d.t.expect(got == want, "%s gave %s, want %s", call, got, want)
}

func (d *driver) ok(method string, err error) { d.t.expect(err == nil, "%s failed: %v", method, err) }

// callBatch returns the result of each item.
func callBatch[Q, R any](d *driver, method string, call func(context.Context, []Q, backend.Report[R]) error, items []Q) []R {
	var mu sync.Mutex
	results, errs, reports := make([]R, len(items)), make([]error, len(items)), make([]int, len(items))
	d.ok(method, call(d.t.within(timeout), slices.Clone(items), func(i int, result R, err error) {
		mu.Lock()
		defer mu.Unlock()
		results[i], errs[i] = result, err
		reports[i]++
	}))
	mu.Lock()
	defer mu.Unlock()
	for i := range items {
		d.t.expect(reports[i] == 1, "%s reported item %d of %d %d times", method, i, len(items), reports[i])
		d.ok(method, errs[i])
	}
	return slices.Clone(results)
}

// acquire and check keep each claim's Ref and Seq, as the client would.
func (d *driver) acquire(claims []backend.Claim) []backend.State {
	return keepStandings(claims, callBatch(d, "Acquire", d.conn.Acquire, claims))
}

func (d *driver) check(claims []backend.Claim) []backend.State {
	return keepStandings(claims, callBatch(d, "Check", d.conn.Check, claims))
}

// checkUntil repeats Check for the claims that wait and should not. A driver may need more than one
// to take a grant, or to see what another Conn has done.
func (d *driver) checkUntil(what string, claims []backend.Claim, want ...backend.State) {
	got := d.check(claims)
	for i := range claims {
		for start := time.Now(); got[i] == backend.Waiting && want[i] != backend.Waiting && time.Since(start) < slack; {
			d.t.sleep(slack / 20)
			got[i] = d.check(claims[i : i+1])[0]
		}
	}
	d.gave(what, describe(got...), describe(want...))
}

func keepStandings(claims []backend.Claim, standings []backend.Standing) (states []backend.State) {
	for i, s := range standings {
		if s.Ref != "" {
			claims[i].Ref = s.Ref
		}
		if s.State == backend.Granted {
			claims[i].Seq = s.Seq
		}
		states = append(states, s.State)
	}
	return states
}

// hold returns a granted claim on a free name.
func (d *driver) hold(name string, limit int) backend.Claim {
	claims := []backend.Claim{newClaim(name, limit)}
	d.gave("Acquire of a free lock", describe(d.acquire(claims)...), describe(backend.Granted))
	return claims[0]
}

func (d *driver) renew(claims ...backend.Claim) (alive []bool) {
	for _, r := range callBatch(d, "Renew", d.conn.Renew, claims) {
		alive = append(alive, r.Alive)
	}
	return alive
}

func (d *driver) release(claims ...backend.Claim) (found []bool) {
	return callBatch(d, "Release", d.conn.Release, claims)
}

// force removes another client's claim, as ForceUnlock does.
func (d *driver) force(cl backend.Claim) {
	found := d.release(backend.Claim{Name: cl.Name, Details: backend.Details{ID: cl.ID}})
	d.t.expect(found[0], "Release did not find a claim by its name and ID")
}

// forceAll removes the one claim on each of some names, in one batch.
func (d *driver) forceAll(names []string) {
	var claims []backend.Claim
	for i, queue := range callBatch(d, "Inspect", d.conn.Inspect, names) {
		d.t.expect(len(queue) == 1, "%q has %d claims, want 1", names[i], len(queue))
		claims = append(claims, backend.Claim{Name: names[i], Details: backend.Details{ID: queue[0].ID}})
	}
	d.release(claims...)
}

func (d *driver) inspect(name string) []backend.Entry {
	return callBatch(d, "Inspect", d.conn.Inspect, []string{name})[0]
}

func (d *driver) setValue(cl backend.Claim, value string) bool {
	cl.Value = []byte(value)
	held, err := d.conn.SetValue(d.t.within(timeout), cl)
	d.ok("SetValue", err)
	return held
}

func (d *driver) remember(cl backend.Claim, result string) bool {
	held, err := d.conn.Remember(d.t.within(timeout), cl, []byte(result), longTTL)
	d.ok("Remember", err)
	return held
}

func (d *driver) recall(name string) string {
	result, found, err := d.conn.Recall(d.t.within(timeout), name)
	if d.ok("Recall", err); !found {
		return "nothing"
	}
	return string(result)
}
