// Package conformance checks that a backend keeps anylock's promises.
//
// The author of a driver calls [Run] from one test. A user calls [Check] on the
// URL of a store, as the command "anylock compare" does.
//
// The environment can change what Run does:
//
//	ANYLOCK_SEED    the seed of the random workload, to repeat a failure
//	ANYLOCK_SOAK    "1" runs that workload to 100,000 grants and 100 faults, and has
//	                a client die with as many locks as Store.Capacity
//	ANYLOCK_REPORT  a folder for the results as JSON, and for pictures of failures
package conformance

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

// A Store is a running store to be tested.
type Store struct {
	// Name is the store's name in reports.
	Name string
	// URL opens a client. Its driver must be registered. Each case uses a new
	// namespace inside the URL's, and removes it if the driver is a
	// backend.Auditor.
	URL string
	// Backend is for a store that has no URL. Its cases use namespaces that start with "check-". Those that
	// need a URL are left out: the ones about secrets, and those with a proxy or a child process.
	Backend backend.Backend
	// Addrs are the host:port pairs in URL. If clients talk to no others, list
	// them, and the suite puts a slow or faulty proxy before each. Without them, it
	// delays or holds back the calls to the driver instead.
	Addrs []string
	// InProcess is set if other processes cannot reach the store.
	InProcess bool
	// Lateness is how long after its TTL the store may keep a dead holder's claim,
	// for a TTL of 2 s.
	Lateness time.Duration
	// Capacity is how many locks the store's docs allow one client to hold, at least.
	// Zero means 10,000.
	Capacity int
	// Faults are what can be done to the servers.
	Faults []Fault
}

func (s *Store) capacity() int { return cmp.Or(s.Capacity, 10_000) }

// A Fault is something that goes wrong with a store's servers.
type Fault struct {
	Name string
	// Prepare, if it is set, runs before the locks are taken.
	Prepare func(context.Context) error
	// Inject makes the fault happen. Heal returns when the store is whole again.
	Inject, Heal func(context.Context) error
	// Available is set if the store goes on granting locks before Heal.
	Available bool
	// Forgets is set if the store may forget a grant. A second holder is then
	// reported, and is not a failure.
	Forgets bool
	// Planned is set for routine maintenance, such as a restart or a switchover. A
	// flash sale also runs through it, and must sell exactly its stock.
	Planned bool
	// Renews is set if the store goes on renewing claims before Heal, as a full one
	// does. No lease may then be lost.
	Renews bool
	// Refusal, if it is set, is text that an acquire's error must contain before Heal,
	// so that the error names the cause.
	Refusal string
}

// A Result is the outcome of one case.
type Result struct {
	// Case is a name such as "promises/02_tokens_rise".
	Case string `json:"case"`
	// Failures is empty if the case passed.
	Failures []string `json:"failures,omitempty"`
	// Figures are what the case measured, such as "takeover_ms".
	Figures map[string]float64 `json:"figures,omitempty"`
}

// A testCase that only sleeps runs beside the others that do.
type testCase struct {
	name    string
	run     func(*trial)
	sleeps  bool
	loads   bool          // it has hundreds of callers or locks, and mostly waits
	ownLink bool          // it slows its link down itself, so the group "latency" leaves it out
	long    bool          // it starts before the others that run with it, so that they end together
	alone   bool          // it takes most of a server's connections, so nothing runs beside it
	faulty  bool          // it cuts a client off, or waits for a claim to expire
	byURL   bool          // it needs Store.URL
	relayed bool          // it needs Store.Addrs
	latency time.Duration // of the links of all its clients
}

// Run runs every case that applies to the store, as subtests under "methods",
// "promises", "recipes", "latency" and "faults". "latency" repeats the promises through
// a link with a round trip of 40 ms. Call Run first in a top-level test: some cases run that
// test again as a child process, which never calls start.
func Run(t *testing.T, start func(*testing.T) Store) {
	if serveAsChild(t) {
		return
	}
	store := start(t)
	if (store.URL == "") == (store.Backend == nil) || store.Backend != nil && len(store.Addrs) > 0 {
		t.Fatal("a conformance.Store needs either a URL, or a Backend and no Addrs")
	}
	var mu sync.Mutex
	var results []Result
	for _, group := range []struct {
		name  string
		cases []testCase
	}{{"methods", methodsOf(store)}, {"promises", promises}, {"recipes", recipes}, {"latency", latencyCases()}, {"faults", faults(store, t.Name())}} {
		t.Run(group.name, func(t *testing.T) {
			each(group.cases, func(c testCase) {
				if c.relayed && len(store.Addrs) == 0 || c.byURL && store.URL == "" {
					return
				}
				t.Run(c.name, func(t *testing.T) {
					r := try(t.Context(), store, group.name, c)
					if len(r.Figures) > 0 {
						t.Log(r.Figures)
					}
					for _, failure := range r.Failures {
						t.Error(failure)
					}
					mu.Lock()
					defer mu.Unlock()
					results = append(results, r)
				})
			})
		})
	}
	if dir := os.Getenv("ANYLOCK_REPORT"); dir != "" {
		results = append(results, try(t.Context(), store, "speed", speed))
		if err := writeReport(dir, store.Name, results); err != nil {
			t.Error(err)
		}
	}
}

// Check runs the cases that need no fault against the store at url, and a short
// benchmark, in throwaway namespaces inside the URL's own. It calls progress, if
// that is not nil, after each. The error is for a store that cannot be opened, or
// the end of ctx.
func Check(ctx context.Context, url string, progress func(Result)) ([]Result, error) {
	c, err := anylock.Open(ctx, url)
	if err != nil {
		return nil, err
	}
	store := Store{Name: c.Backend(), URL: url}
	if err := c.Close(); err != nil {
		return nil, err
	}
	var mu sync.Mutex
	var results []Result
	run := func(group string, cases ...testCase) {
		each(cases, func(c testCase) {
			if c.faulty || ctx.Err() != nil {
				return
			}
			r := try(ctx, store, group, c)
			mu.Lock()
			defer mu.Unlock()
			if results = append(results, r); progress != nil && ctx.Err() == nil {
				progress(r)
			}
		})
	}
	run("methods", methodsOf(store)...)
	run("promises", promises...)
	run("recipes", recipes...)
	run("speed", speed)
	sortResults(results)
	return results, ctx.Err()
}

func sortResults(results []Result) {
	slices.SortFunc(results, func(a, b Result) int { return strings.Compare(a.Case, b.Case) })
}

func writeReport(dir, store string, results []Result) error {
	sortResults(results)
	text, err := json.MarshalIndent(map[string][]Result{store: results}, "", "\t")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, fmt.Sprintf("%s.json", fileName(store))), text, 0o644)
}

func fileName(s string) string {
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune(` /\:,`, r) {
			return '_'
		}
		return r
	}, s)
}
