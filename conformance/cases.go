package conformance

import (
	"runtime"
	"strings"
)

// The numbers are those of docs/promises.md.
var promises = []testCase{
	{name: "01_one_exclusive_holder", run: oneExclusiveHolder},
	{name: "01_readers_exclude_writers", run: readersExcludeWriters},
	{name: "01_permits_admit_at_most_n", run: permitsAdmitAtMostN},
	{name: "02_tokens_rise", run: tokensRise, sleeps: true},
	{name: "03_names_are_bytes", run: namesAreBytes, long: true},
	{name: "03_namespaces_are_independent", run: namespacesAreIndependent},
	{name: "03_namespaces_are_text", run: namespacesAreText},
	{name: "04_lock_waits_until_ctx_ends", run: lockWaitsUntilCtxEnds},
	{name: "04_lock_rides_out_an_outage", run: lockRidesOutAnOutage, sleeps: true, faulty: true},
	{name: "05_try_lock_does_not_wait", run: tryLockDoesNotWait},
	{name: "05_silence_is_not_busy", run: silenceIsNotBusy, sleeps: true, faulty: true},
	{name: "06_failed_acquire_holds_nothing", run: failedAcquireHoldsNothing},
	{name: "07_waiters_sleep_and_wake", run: waitersSleepAndWake, sleeps: true},
	{name: "08_no_caller_starves", run: noCallerStarves},
	{name: "08_fair_is_arrival_order", run: fairIsArrivalOrder},
	{name: "09_leases_renew", run: leasesRenew, sleeps: true, long: true},
	{name: "09_short_outage_loses_nothing", run: shortOutageLosesNothing, sleeps: true, long: true, faulty: true},
	{name: "10_holder_learns_first", run: holderLearnsFirst, sleeps: true, faulty: true},
	{name: "11_removal_is_reported", run: removalIsReported, sleeps: true},
	{name: "11_inspect_and_list", run: inspectAndList},
	{name: "12_the_dead_cost_one_ttl", run: theDeadCostOneTTL, sleeps: true, faulty: true},
	{name: "12_try_lock_after_the_dead", run: tryLockAfterTheDead, sleeps: true, faulty: true},
	{name: "13_lease_context", run: leaseContext},
	{name: "13_max_hold", run: maxHold, sleeps: true},
	{name: "14_reentrancy", run: reentrancy},
	{name: "15_unlock_frees", run: unlockFrees},
	{name: "15_unlock_in_an_outage", run: unlockInAnOutage, sleeps: true, faulty: true},
	{name: "16_unlock_touches_no_other_hold", run: unlockTouchesNoOtherHold},
	{name: "17_do_releases", run: doReleases},
	{name: "18_close_ends_everything", run: closeEndsEverything},
	{name: "18_close_in_an_outage", run: closeInAnOutage, sleeps: true, faulty: true},
	{name: "18_close_leaves_running_work_its_lock", run: closeLeavesRunningWorkItsLock, sleeps: true, long: true, faulty: true},
	{name: "19_idle_names_cost_nothing", run: idleNamesCostNothing},
	{name: "20_errors_say_what_failed", run: errorsSayWhatFailed},
	{name: "21_no_secret_in_output", run: noSecretInOutput, byURL: true, sleeps: true, faulty: true},
	// The cases of promise 22 are the flash sales among the faults.
	{name: "23_a_holder_that_is_not_first_is_told", run: holderThatIsNotFirstIsTold},
	{name: "24_bounded_in_an_outage", run: boundedInAnOutage, faulty: true, relayed: true, alone: true},
	{name: "25_a_burst_of_readers_is_served", run: burstOfReadersIsServed, loads: true, ownLink: true, long: true},
	{name: "25_a_burst_does_not_blame_the_store", run: burstBlamesNoStore, loads: true, ownLink: true},
	{name: "25_a_backlog_starts_no_fallback", run: backlogStartsNoFallback, loads: true, ownLink: true, long: true},
	{name: "25_a_broken_connection_starts_no_fallback", run: brokenConnectionStartsNoFallback, sleeps: true, long: true, faulty: true},
	{name: "26_floods_starve_nothing", run: floodsStarveNothing, loads: true, ownLink: true},
	{name: "26_a_blocked_logger_starves_nothing", run: blockedLoggerStarvesNothing, sleeps: true, long: true},
	{name: "26_a_blocked_observer_starves_nothing", run: blockedObserverStarvesNothing, sleeps: true, long: true},
	{name: "26_a_panicking_observer_starves_nothing", run: panickingObserverStarvesNothing, sleeps: true, long: true},
	{name: "26_an_observer_that_calls_back_starves_nothing", run: reentrantObserverStarvesNothing, sleeps: true, long: true},
	{name: "27_overload_costs_only_the_excess", run: overloadCostsOnlyTheExcess, loads: true, long: true},
	{name: "28_shutdown_waits_for_holders", run: shutdownWaitsForHolders, sleeps: true},
	{name: "28_shutdown_closes_when_ctx_ends", run: shutdownClosesWhenCtxEnds},
	{name: "29_secrets_can_rotate", run: secretsCanRotate, byURL: true},
}

var recipes = []testCase{
	{name: "once_runs_once", run: onceRunsOnce},
	{name: "once_records_only_success", run: onceRecordsOnlySuccess},
	{name: "once_forgets_after_keep", run: onceForgetsAfterKeep, sleeps: true},
	{name: "once_needs_the_lock", run: onceNeedsTheLock, sleeps: true, faulty: true},
	{name: "forget_makes_once_run_again", run: forgetMakesOnceRunAgain},
	{name: "forget_waits_for_the_function", run: forgetWaitsForTheFunction},
	{name: "results_lists_the_records", run: resultsListsTheRecords},
	{name: "do_all_cannot_deadlock", run: doAllCannotDeadlock},
	{name: "do_all_is_all_or_nothing", run: doAllIsAllOrNothing, sleeps: true},
	{name: "election_has_one_leader", run: electionHasOneLeader, sleeps: true},
	{name: "election_survives_a_cut", run: electionSurvivesACut, sleeps: true, faulty: true},
	{name: "local_fallback", run: localFallback, sleeps: true, faulty: true},
}

// faults returns the cases that apply to a store. test is the name of the test
// that a child process runs.
func faults(s Store, test string) []testCase {
	cases := []testCase{{name: "silent_link", run: holderLearnsFirst, sleeps: true}}
	if len(s.Addrs) > 0 {
		cases = append(cases,
			testCase{name: "reset_link", run: resetLink, sleeps: true},
			testCase{name: "lost_reply", run: lostReply, sleeps: true},
			testCase{name: "late_request", run: lateRequest, sleeps: true},
			testCase{name: "stalled_request", run: stalledRequest, sleeps: true},
			testCase{name: "slow_link", run: slowLink, sleeps: true})
	}
	if !s.InProcess {
		cases = append(cases, testCase{name: "killed_holder", run: func(t *trial) { killedHolder(t, test) }, sleeps: true, byURL: true})
	}
	if !s.InProcess && runtime.GOOS != "windows" {
		cases = append(cases, testCase{name: "paused_holder", run: func(t *trial) { pausedHolder(t, test) }, sleeps: true, byURL: true})
	}
	cases = append(cases, testCase{name: "nothing_grows", run: nothingGrows},
		testCase{name: "dead_holder_of_many_locks", run: deadHolderOfManyLocks})
	for _, f := range s.Faults {
		name := strings.ReplaceAll(f.Name, " ", "_")
		cases = append(cases, testCase{name: name, run: func(t *trial) { serverFault(t, f) }})
		if f.Planned {
			cases = append(cases, testCase{name: "flash_sale_through_" + name, run: func(t *trial) { flashSale(t, f) }})
		}
	}
	return append(cases, testCase{name: "random_workload", run: randomWorkload})
}
