package guards

import (
	"encoding/json"
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var mutateFlag = flag.Bool("mutate", false, "run the tests on each mutant, which takes a minute")

// A mutant is a bug that is put into the client on purpose, to show that a test notices it.
type mutant struct {
	bug, file     string
	before, after string
	// caughtBy is the rule that the simulator must report, or else a test of the root package, the engine or package move.
	caughtBy string
}

const engine, move, kit = "internal/engine/", "internal/move/", "backend/cas/"

var mutants = []mutant{
	{"a queue keeps its leader after the grant", engine + "handoff.go",
		"q.leader, q.claim, cl.queue, q.turnEnds = nil, cl, q,", "q.claim, cl.queue, q.turnEnds = cl, q,", "invariant 1"},
	{"a leader that gives up leaves its followers", engine + "call.go",
		"if q != nil {\n\t\te.passLead(now, q)", "if q != nil {\n\t\tq.leader = nil", "invariant 1"},
	{"a granted claim stays waiting", engine + "claim.go", "\t\te.setState(cl, claimHeld)\n", "", "invariant 2"},
	{"an abandoned claim is granted", engine + "claim.go", "cl.state == claimAbandoned;", "k == nil;", "invariant 2"},
	{"a release overtakes its acquire", engine + "removal.go",
		"case cl.state == claimSending && cl.request != nil:", "case false:", "invariant 3"},
	{"a late renewal revives a lease", engine + "validity.go", "case !now.Before(cl.validUntil()):", "case false:", "invariant 4"},
	{"a lapsed waiter is granted", engine + "claim.go", "lapsed := !now.Before(cl.validUntil())", "lapsed := false", "invariant 4"},
	{"a lapsed lease is re-entered", engine + "reentry.go", "e.checkHold(now, l.hold)\n\t\tswitch", "switch", "invariant 4"},
	{"a claim whose acquire failed is forgotten", engine + "claim.go", "errors.Is(err, ErrUnsent) ||", "err != nil ||", "invariant 5"},
	{"a failed release is not repeated", engine + "removal.go", "case reply.Err == nil, expires &&", "case true, expires &&", "invariant 5"},
	{"a waiting claim is not renewed", engine + "claim.go", "e.scheduleRenewal(now, cl)\n\t\te.onWaiting", "e.onWaiting", "invariant 5"},
	{"a claim in a session is left to expire", engine + "removal.go", ", !e.config.Info.Sessions", ", true", "invariant 5"},
	{"a watcher never gives up", engine + "attempt.go",
		"e.waitUntil(k, callWatching, k.GiveUp)", "e.waitUntil(k, callWatching, time.Time{})", "invariant 6"},
	{"the last attempt outlasts the call's limit", engine + "attempt.go", "earlier(now, k.GiveUp).Add(limit)", "now.Add(limit)", "invariant 6"},
	{"a re-entry waits on under a lease that is unlocked", engine + "hold.go",
		"e.leaveParents(now, l)\n\te.emptyGate(now, l)", "e.leaveParents(now, l)", "invariant 6"},
	{"an idle name stays in the table", engine + "lock.go", "\t\tdelete(e.locks, lk.key)\n", "", "invariant 7"},
	{"a name in use leaves the table", engine + "claim.go", "\tcl.lock.refs++\n", "", "invariant 7"},
	{"the store's grant ignores a local lease", engine + "claim.go", "case k.lock.holders.barredLocally(cl.Limit):", "case false:", "invariant 8"},
	{"a local lease ignores the client's holders", engine + "fallback.go",
		"case proven && k.lock.holders.admits(k.Limit):", "case proven:", "invariant 8"},
	{"exclusive re-entries overlap", engine + "reentry.go", "limit != 1 && !g.exclusive", "!g.exclusive", "invariant 8"},
	{"a hand-off happens while a write may still land", engine + "handoff.go", ", cl.writes > 0:", ":", "invariant 9"},
	{"a hand-off follows a write", engine + "write.go", "outcome == Changed && cl.queue != nil", "false", "invariant 9"},
	{"a hand-off ignores the TTL", engine + "handoff.go", " && k.TTL == cl.TTL", "", "invariant 9"},
	{"a hand-off ignores the value", engine + "handoff.go", "bytes.Equal(k.Value, cl.Value)", "bytes.Equal(nil, nil)", "invariant 9"},
	{"Close releases the lock of running work", engine + "close.go", "h.running > 0", "h.running < 0", "invariant 10"},
	{"a removed claim's holder is not told", engine + "validity.go",
		"e.lose(now, cl.hold, ErrRemoved)", "e.invalidate(cl.hold, ErrRemoved)", "invariant 10"},
	{"a lease that has been re-entered is surrendered", engine + "write.go", " || len(l.hold.leases) > 1", "", "invariant 10"},
	{"a surrendered claim is handed off", engine + "handoff.go", "case k == nil, cl.surrendered:", "case k == nil:", "exclusion"},
	{"a claim is parked ahead of the alert ones", engine + "line.go", " && cl.isBehind(l.alert.last())", "", "invariant 11"},
	{"a waiter that gives up wakes nobody", engine + "removal.go", "\te.endWait(now, cl)\n", "", "invariant 11"},

	{"validity counts from a renewal's answer", engine + "validity.go", "from = r.SentAt()", "from = now", "exclusion"},
	{"Unlock does not look at the clock", engine + "hold.go", "\te.checkHold(now, h)\n\tl.unlocked", "\tl.unlocked", "exclusion"},
	{"a hand-off repeats the token", engine + "handoff.go", "h.token+1", "h.token|1", "tokens"},
	{"a later call inherits a place", engine + "handoff.go", " || k.serial > cl.serial", "", "fairness"},
	{"a backlog starts the fallback", engine + "fallback.go", "!errors.Is(k.failure, ErrOverloaded)", "!errors.Is(k.failure, nil)", "fallback"},

	{"a new record ignores the floor", kit + "round.go", "d.Claims[0].Seq > floor,", "floor >= 0,", "tokens"},
	{"a claim expires though the clocks may differ", kit + "draft.go", "now.earliest.add(-c.config.Skew)", "now.earliest", "exclusion"},
	{"a waiter misses a renewal", kit + "draft.go", "!ok || first.beat != cl.Beat", "!ok", "exclusion"},
	{"a client never sees the switch", move + "acquire.go", "counts := sideOf(switched)", "counts := oldSide", "tokens"},
	{"an after client does not write the switch record", move + "after.go", "a.record.confirm(ctx)", "ctx.Err()", "tokens"},
	{"a write that reached a minority counts as the switch", move + "switch.go", "return true, r.confirm(ctx)", "return true, nil", "tokens"},
	{"a pair is valid until its later end", move + "pair.go", "l.validUntil().Before(until)", "l.validUntil().After(until)", "exclusion"},
	{"a release overtakes the second acquire", move + "hold.go", "if entering == nil {", "if true {", "invariant 3"},
	{"a pair is dropped after one release", move + "hold.go", "if err == nil {\n\t\t\t\tdelete(", "if err = nil; true {\n\t\t\t\tdelete(", "invariant 5"},
	{"a result is written only to the old store", move + "results.go", "l := &legs[newSide]; l.placed", "l := &legs[newSide]; false", "results"},
	{"copy goes on after the switch", move + "copy.go", "if c.record.known.Load() {", "if false {", "TestCopyStopsAtASwitchThatComesMeanwhile"},

	{"a waiter's renewal counts for its grant", engine + "validity.go",
		"case r.Claim.Seq != cl.Seq:", "case false:", "TestAWaitersRenewalDoesNotExtendItsGrant"},
	{"a client loses its place when its leader gives up", engine + "handoff.go",
		"if cl == nil || cl.NoWait {", "if true {", "TestAClientKeepsItsPlaceWhenOneCallGivesUp"},
	{"a slow store is flooded with renewals", engine + "validity.go",
		"r.InFlight() && now", "false && now", "TestASlowStoreGetsNoMoreRenewalsThanAQuickOne"},
	{"a long TTL's renewal holds back a short one's", "internal/transport/lane/lane.go",
		"full, q.maxDelay", "full, q.entries[0].item.ticket().MaxDelay", "TestAnOutageLosesNoShortLeaseAmongLongOnes"},
	{"a lease is valid for its whole TTL", engine + "validity.go",
		"stepsValid = 18", "stepsValid = 20", "TestTheHolderLearnsATenthOfTheTTLEarly"},
	{"one lost request counts twice", engine + "fallback.go",
		" && !sent.Before(k.failingSince)", "", "TestOneLostRequestOnASlowLinkStartsNoFallback"},
	{"an attempt that was cut short counts against the store", engine + "fallback.go",
		"< e.config.Timeout*3/4", "< 0", "TestOneLostRequestOnASlowLinkStartsNoFallback"},
	{"each pending removal makes the next call go through them all", engine + "removal.go",
		"if cl.state == claimRemoving && (cl.request == nil || cl.request.Background) {", "if true {", "TestARemovalThatIsUnderWayNeedsNoExpediting"},
	{"passwords are not redacted", "internal/transport/errors.go",
		"t.config.Secrets.Redact(err)", "err", "TestAPasswordThatTheStoreQuotesIsHidden"},
	{"every claim is kept in memory", engine + "removal.go", "\tcl.inAll.unlink()\n", "", "TestAReleasedLockKeepsNoMemory"},
	{"a hung batch is never overtaken", "internal/transport/lane/flow.go", "case f.strict:", "case true:", "TestAHungRequestHoldsUpNoOther"},
	{"a silent part of a store counts as latency", "internal/transport/lane/flow.go", "if outcome != Served {", "if outcome == Failed {", "TestASilentPartOfAStoreFailsNoCallOnTheRest"},
}

// TestMutants checks that each mutant still fits the code. With -mutate it also checks that each is caught.
func TestMutants(t *testing.T) {
	for _, m := range mutants {
		t.Run(m.bug, func(t *testing.T) {
			source, err := os.ReadFile(filepath.Join(root, m.file))
			if n := strings.Count(string(source), m.before); n != 1 {
				t.Fatalf("%s has %q %d times, not once (%v)", m.file, m.before, n, err)
			}
			if *mutateFlag {
				m.requireCaught(t, strings.Replace(string(source), m.before, m.after, 1))
			}
		})
	}
}

func (m mutant) requireCaught(t *testing.T, source string) {
	// On one core the simulator stops at the first seed that fails, so its report is always the same.
	args, sign := []string{"./internal/engine", "-run", "TestSimulation", "-grants", "500000", "-cpu", "1"}, m.caughtBy+":"
	packages := []string{".", "./internal/engine"}
	if strings.HasPrefix(m.file, move) {
		args[2], packages = "TestSimulatedMove", []string{"./internal/move"}
	} else if strings.HasPrefix(m.file, kit) {
		args[2] = "TestSimulatedKit"
	}
	if strings.HasPrefix(m.caughtBy, "Test") {
		args, sign = append(packages, "-run", m.caughtBy), "FAIL: "+m.caughtBy
	}
	test := exec.Command("go", append([]string{"test", "-race=false", "-vet=off", "-overlay", overlay(t, m.file, source)}, args...)...)
	test.Dir = root
	if output, err := test.CombinedOutput(); err == nil || !strings.Contains(string(output), sign) {
		t.Errorf("want a failure with %q, got:\n%s", sign, output)
	}
}

// overlay returns the path of a file that makes the go command read source in place of a file's content.
func overlay(t *testing.T, file, source string) string {
	original, err := filepath.Abs(filepath.Join(root, file))
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	changed, path := filepath.Join(dir, "mutant.go"), filepath.Join(dir, "overlay.json")
	description, _ := json.Marshal(map[string]map[string]string{"Replace": {original: changed}})
	if err := errors.Join(os.WriteFile(changed, []byte(source), 0o600), os.WriteFile(path, description, 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestEachWrittenInvariantHasAMutant(t *testing.T) {
	doc, err := os.ReadFile(filepath.Join(root, engine, "doc.go"))
	invariants := regexp.MustCompile(`(?m)^// +\d+\. `).FindAll(doc, -1)
	if len(invariants) == 0 {
		t.Fatal("found no invariants: ", err)
	}
	for i := range invariants {
		rule := "invariant " + strconv.Itoa(i+1)
		if !slices.ContainsFunc(mutants, func(m mutant) bool { return m.caughtBy == rule }) {
			t.Errorf("no mutant breaks %s", rule)
		}
	}
}
