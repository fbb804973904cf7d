// Package engine makes a client's decisions. It has no goroutine, clock, context or I/O. Each method
// takes the time and one event, such as a new call, a reply or a tick, changes the state, and adds
// to [Effects] what should happen next. Package anylock calls the methods under a mutex and carries
// out the effects. The tests do the same with a simulated network, which one seed replays exactly.
//
// # Calls
//
// A [Call] is one acquire or unlock. An acquire moves through these states, and can fail in any:
//
//	new ─┬─ reentering ──────────────────────────────────────────────┬─ done
//	     ├─ following ──── a hand-off ───────────────────────────────┤
//	     │      │ the lead                                           │
//	     └──────┴─ clearing ── asking ── a grant, or a fallback ─────┤
//	                  │         │  │                                 │
//	                  │         │  └──── a failure ── withdrawing ───┘
//	                  └─ watching, parked, pausing
//
// An attempt is one pass through clearing and asking, and takes at most the client's timeout.
// Between attempts a call is watching, parked or pausing. An unlock is releasing until the store
// answers.
//
// # Claims
//
// A claim is a place in the store's queue for a name. It outlives the call that made it:
//
//	sending ── waiting ── held
//	   │  │       │        │
//	   │  └───────┴────────┴── removing ── gone
//	   └── abandoned ─────────────┘
//
// A claim that was never sent, or that the store left out, goes straight from sending to gone. A
// local claim, which LocalFallback grants, is held and then gone.
//
// A granted claim has one hold at a time. A hold is one caller's possession of it, with one token,
// and has a [Lease] for the acquire and for each re-entry. A hand-off puts a new hold on the claim.
//
// # Invariants
//
// The simulator checks these after every step, and its failures cite their numbers.
//
//  1. A local queue that is in use has exactly one leader or one granted claim.
//  2. A claim is in exactly one state, and has the call, hold and request which that state implies.
//  3. A Release never overtakes its claim's Acquire.
//  4. A claim that has lapsed, even as a waiter, is never used again. That is what makes it harmless
//     for a renewal to land after another client has seen the claim expire.
//  5. Every claim that may be in the store is being renewed or removed, until it is sure to have
//     expired or the client closes.
//  6. Every call waits for something that will come, and one with a GiveUp has a timer that ends it
//     within the timeout of that.
//  7. A name is in the table exactly while a call or a claim refers to it.
//  8. The client's own holders of a name exclude each other, local ones and re-entries included.
//  9. A claim is handed off only as its next holder asked for it, and with no write that may still land.
//  10. A claim is not released, by a Release or a write, under a valid lease, nor by a closing client
//     under a running function.
//  11. A claim is parked only while one that is ahead of it in the store is alert.
//
// Over a whole run it also checks that the store has the grant of every valid lease, that holders
// exclude each other across clients, that tokens rise, that no call passes a Fair one, that only a
// store which fails starts a fallback, and that nothing is left at the end.
package engine
