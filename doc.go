// Package anylock is a distributed lock with the same promises on every store.
//
// A URL picks the store. Import its driver, or all of them:
//
//	import _ "github.com/anylock/anylock/all"
//
// [Do] runs a function under a lock. The lease renews itself and carries a fencing token. If it cannot
// be renewed, it ends the function's context before anyone else can be granted the lock.
//
// Go has no thread identity, so a lock is owned by a context: an acquire whose
// context descends from a held lease's context re-enters that lease.
//
// # The life of a lock
//
// An acquire puts a claim at the back of its name's queue in the store. When the
// claims ahead of it leave room, the claim is granted, and the caller gets a [Lease].
// The client renews the claim in the background. The lease ends in one of three ways:
//
//   - It is unlocked. The claim is removed, or handed to another caller of the
//     same client, and the next in the queue is granted.
//   - It is lost, because the store did not confirm a renewal in time or no longer
//     has the claim. Its context ends with [ErrLost].
//   - The client is closed. See [Client.Close] and [Client.Shutdown].
//
// If the process dies, its claims expire after their TTL.
//
// # Glossary
//
//   - A name identifies a lock.
//   - A claim is a place in a name's queue. [Client.Inspect] shows them.
//   - A lease is one caller's right to a granted claim.
//   - A token is a number that rises with each exclusive holder of a name, so that a
//     resource can refuse a holder that has been overtaken.
//   - The TTL (time to live) is how long a claim outlives its last renewal.
//   - The timeout is the longest time for one attempt at the store.
//   - A store is the server, and a driver or backend is the package that talks to it.
package anylock
