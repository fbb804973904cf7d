package conformance

import (
	"context"
	"fmt"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/memory"
)

// A broken Conn is the memory backend with one flaw, which its URL names.
type broken struct {
	backend.Conn
	flaw string
}

type leaked struct {
	earlier *leaked
	_       [128]byte
}

var leak atomic.Pointer[leaked]

func init() {
	backend.Register("broken", backend.Driver{Open: func(u backend.URL) (backend.Backend, error) {
		return backend.Func(func(s backend.Settings) (backend.Conn, error) {
			conn, err := memory.Named("broken").Connect(s)
			b := broken{conn, u.Hosts[0]}
			if b.flaw == "disconnect-frees" {
				return &brokenSession{broken: b}, err
			}
			return b, err
		}), nil
	}})
}

// A brokenSession ends its session in Disconnect, which frees the claims.
type brokenSession struct {
	broken
	claims sync.Map // by ID
}

func (*brokenSession) Info() backend.Info { return backend.Info{Name: "session", Sessions: true} }

func (b *brokenSession) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	for _, cl := range claims {
		b.claims.Store(cl.ID, cl)
	}
	return b.broken.Acquire(ctx, claims, report)
}

func (b *brokenSession) Disconnect(ctx context.Context) error {
	var claims []backend.Claim
	for _, cl := range b.claims.Range {
		claims = append(claims, cl.(backend.Claim))
	}
	return b.Release(ctx, claims, func(int, bool, error) {})
}

func (b broken) spoil(report backend.Report[backend.Standing]) backend.Report[backend.Standing] {
	return func(i int, s backend.Standing, err error) {
		switch {
		case b.flaw == "falling-token" && s.State == backend.Granted:
			s.Seq = 1<<40 - s.Seq
		case b.flaw == "never-a-result":
			s.NoResult = true
		case b.flaw == "falling-order" && s.State == backend.Waiting:
			s.Order = 1<<40 - s.Order
		case b.flaw == "any-wake-up-grants" && s.State == backend.Waiting:
			wait := s.Wait
			s.Wait = func(ctx context.Context) (int64, error) {
				_, err := wait(ctx)
				return s.Order, err
			}
		case b.flaw == "holder-is-ahead" && s.State == backend.Waiting:
			s.Ahead++
		case b.flaw == "lost-wake-up" && s.State == backend.Waiting:
			s.Wait = func(ctx context.Context) (int64, error) {
				<-ctx.Done()
				return 0, nil
			}
		}
		report(i, s, err)
	}
}

func (b broken) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	for i := range claims {
		switch b.flaw {
		case "leaked-memory":
			leak.Store(&leaked{earlier: leak.Load()})
		case "two-holders":
			claims[i].Limit = max(claims[i].Limit, 2)
		case "short-ttl":
			claims[i].TTL /= 2
		case "long-ttl":
			claims[i].TTL *= 2
		case "folded-names":
			claims[i].Name = strings.ToLower(claims[i].Name)
		case "no-sharing":
			claims[i].Limit = 1
		}
	}
	if b.flaw == "reversed-batch" {
		slices.Reverse(claims)
		return b.Conn.Acquire(ctx, claims, func(i int, s backend.Standing, err error) { report(len(claims)-1-i, s, err) })
	}
	return b.Conn.Acquire(ctx, claims, b.spoil(report))
}

func (b broken) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return b.Conn.Check(ctx, claims, b.spoil(report))
}

func (b broken) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	for i := range claims {
		if b.flaw == "any-seq" { // it checks only that the claim exists
			claims[i].Seq = 0
		}
	}
	if b.flaw != "no-renewal" {
		return b.Conn.Renew(ctx, claims, report)
	}
	for i := range claims {
		report(i, backend.Renewal{Alive: true}, nil)
	}
	return nil
}

func (b broken) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	for i := range claims {
		if b.flaw == "leaked-claim" && claims[i].Seq == 0 { // one that never held
			claims[i].ID = ""
		}
		if b.flaw == "release-by-name" {
			_ = b.Inspect(ctx, []string{claims[i].Name}, func(_ int, queue []backend.Entry, _ error) {
				if len(queue) > 0 {
					claims[i].ID = queue[0].ID
				}
			})
		}
	}
	return b.Conn.Release(ctx, claims, func(i int, found bool, err error) { report(i, found || b.flaw == "all-found", err) })
}

// withOwnSeq makes a write succeed whatever Seq it came with.
func (b broken) withOwnSeq(ctx context.Context, cl backend.Claim) backend.Claim {
	if b.flaw == "any-seq" {
		_ = b.Check(ctx, []backend.Claim{cl}, func(_ int, s backend.Standing, _ error) { cl.Seq = s.Seq })
	}
	return cl
}

func (b broken) SetValue(ctx context.Context, cl backend.Claim) (bool, error) {
	return b.Conn.SetValue(ctx, b.withOwnSeq(ctx, cl))
}

func (b broken) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (bool, error) {
	return b.Conn.Remember(ctx, b.withOwnSeq(ctx, cl), result, keep)
}

func (b broken) Recall(ctx context.Context, name string) ([]byte, bool, error) {
	result, found, err := b.Conn.Recall(ctx, name)
	return result, found && b.flaw != "no-results", err
}

func TestBrokenBackendsFail(t *testing.T) {
	nothing := func(context.Context) error { return nil }
	calm := Fault{Name: "calm", Planned: true, Inject: nothing, Heal: nothing}
	cases := slices.Concat(methods, promises, recipes, faults(Store{InProcess: true, Faults: []Fault{calm}}, ""))
	for _, want := range []struct{ flaw, testCase, failure string }{
		{"two-holders", "01_one_exclusive_holder", "which is held"},
		{"two-holders", "random_workload", `too many holders: worker \d+ of client \d .* granted at [0-9:.]+\) joined worker`},
		{"falling-token", "02_tokens_rise", "came after"},
		{"falling-token", "random_workload", "a token that fell"},
		{"no-renewal", "09_leases_renew", "which is held"},
		{"short-ttl", "10_holder_learns_first", `client 2 \(token \d+\) was granted "x" before client 1 \(token \d+\) was told`},
		{"two-holders", "flash_sale_through_calm", "two holders at once"},
		{"any-seq", "Renew_needs_the_Seq", "Renew confirmed"},
		{"any-seq", "23_a_holder_that_is_not_first_is_told", "Renew confirmed"},
		{"any-seq", "SetValue_needs_the_Seq", "SetValue took"},
		{"any-seq", "Remember_needs_the_Seq", "Remember took"},
		{"no-renewal", "Renew_finds_the_claim_that_is_gone", "Renew of three claims"},
		{"all-found", "Release_finds_the_claim_that_is_gone", "Release of three claims"},
		{"all-found", "Release_of_a_made_up_claim_changes_nothing", "made-up claim on a free name"},
		{"release-by-name", "Release_of_a_made_up_claim_changes_nothing", "made-up claim on a held name"},
		{"reversed-batch", "Acquire_keeps_the_order", "Acquire of several claims"},
		{"two-holders", "Acquire_never_ties", "granted together"},
		{"falling-token", "Acquire_never_ties", "came after"},
		{"holder-is-ahead", "Ahead_counts_the_waiters", "an Ahead of 1, want 0"},
		{"any-seq", "RememberAll_stores_each_by_itself", "Held true"},
		{"never-a-result", "NoResult_is_never_wrong", "gave NoResult"},
		{"two-holders", "Check_keeps_the_order_of_a_long_queue", "the wrong state"},
		{"falling-order", "Check_keeps_the_order_of_a_long_queue", "gave the Order"},
		{"no-sharing", "Acquire_keeps_the_rule_in_a_crowd", "Acquire granted 1, want 40"},
		{"any-wake-up-grants", "Wait_grants_no_claim_that_is_gone", "Wait granted"},
		{"disconnect-frees", "Disconnect_keeps_the_claims", "Disconnect did not keep"},
		{"disconnect-frees", "18_close_leaves_running_work_its_lock", "given away under running work"},
		{"no-sharing", "Acquire_reports_each_claim", "Acquire of a held"},
		{"long-ttl", "12_try_lock_after_the_dead", "locked by someone else"},
		{"leaked-memory", "nothing_grows", "the heap grew"},
		{"no-renewal", "11_removal_is_reported", "should end has not"},
		{"long-ttl", "12_the_dead_cost_one_ttl", "has not returned"},
		{"folded-names", "03_names_are_bytes", "locked by someone else"},
		{"no-sharing", "01_readers_exclude_writers", `lock "x" on memory: context deadline`},
		{"no-results", "once_runs_once", "the result of run"},
		{"lost-wake-up", "07_waiters_sleep_and_wake", "not woken"},
		{"leaked-claim", "04_lock_waits_until_ctx_ends", "1 waiters, want 1 and 0"},
	} {
		t.Run(want.flaw+"/"+want.testCase, func(t *testing.T) {
			if want.testCase != "nothing_grows" { // which measures the whole process
				t.Parallel()
			}
			c := cases[slices.IndexFunc(cases, func(c testCase) bool { return c.name == want.testCase })]
			r := try(t.Context(), Store{Name: want.flaw, URL: "broken://" + want.flaw}, "", c)
			if !regexp.MustCompile(want.failure).MatchString(strings.Join(r.Failures, "\n")) {
				t.Errorf("the failures are %q, want one with %q", r.Failures, want.failure)
			}
		})
	}
}

func TestTheTapHasDisconnectOnlyIfItsDriverHas(t *testing.T) {
	for conn, want := range map[backend.Conn]bool{broken{}: false, &brokenSession{}: true} {
		if _, got := new(tap).wrap(conn).(backend.Disconnecter); got != want {
			t.Errorf("the tap of a %T has Disconnect: %t", conn, got)
		}
	}
}

func TestALinkThatAvoidsItsRelaysFails(t *testing.T) {
	unused, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer unused.Close()
	// No call in memory could take this long, however busy the machine is.
	c := testCase{run: theLinkIsSlow, latency: hang}
	r := try(t.Context(), Store{URL: "mem://direct", Addrs: []string{unused.Addr().String()}}, "", c)
	if !strings.Contains(strings.Join(r.Failures, "\n"), "only to Store.Addrs") {
		t.Errorf("the failures are %q", r.Failures)
	}
}

func TestMain(m *testing.M) {
	pictures, _ := os.MkdirTemp("", "anylock-pictures-")
	defer os.RemoveAll(pictures)
	os.Setenv("ANYLOCK_REPORT", pictures)
	os.Unsetenv("ANYLOCK_SOAK")
	m.Run()
}

func TestTheModelRefusesWrongHistories(t *testing.T) {
	exclusive := func(token int64) step { return step{kind: acquired, limit: 1, value: token} }
	permit, release := step{kind: acquired, limit: 2, value: 1}, step{kind: released}
	for name, steps := range map[string][]step{
		"too many holders: worker 1": {exclusive(1), exclusive(2)},
		"a token that fell":          {exclusive(2), release, exclusive(2)},
		"too many holders: worker 2": {permit, permit, permit},
		"an update was lost":         {{kind: incremented, value: 1}, {kind: incremented, value: 1}},
	} {
		h := &history{name: "x"}
		for i, s := range steps {
			h.add(i, s, int64(2*i), int64(2*i+1))
		}
		err := h.verify("test")
		_, picture, _ := strings.Cut(fmt.Sprint(err), "see ")
		if _, missing := os.Stat(picture); missing != nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}
