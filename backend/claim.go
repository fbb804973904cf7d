package backend

import (
	"context"
	"math"
	"time"
)

// Unlimited is the Limit of a shared claim.
const Unlimited = math.MaxInt32

// MaxSeq is the largest sequence number that fits in a fencing token.
const MaxSeq = 1<<55 - 1

// Details are what the store keeps about a claim, and shows to other clients.
type Details struct {
	// ID is 32 random hexadecimal digits, chosen before anything is sent.
	ID string
	// Limit is how many holders the claim tolerates, itself included: 1 if it
	// is exclusive, the number of permits, or Unlimited.
	Limit int
	// TTL is how long the claim lasts unless it is renewed, in whole milliseconds.
	TTL time.Duration
	// Since is when the claim was made, or granted after a long wait, by its client's clock. It is
	// displayed and may pace a driver's polling, but does not decide the queue's order.
	Since time.Time
	// Owner is at most MaxOwner bytes of anything.
	Owner string
	// Value is at most MaxValue bytes of anything. A driver must not change it.
	Value []byte
}

// A Claim is one of this client's places in a queue.
type Claim struct {
	// Name is 1 to MaxName bytes of anything, compared byte for byte.
	Name string
	Details
	// NoWait is set if the claim is of no use unless it is granted at once.
	NoWait bool
	// Behind is set if the client had so many earlier claims on the name that this one would most
	// likely wait. Acquire may then skip reading the queue, and report only Waiting, the Order and
	// the Ref. A Check follows when the claim's turn is near.
	Behind bool
	// SeeksResult is set for a Recorder, if the claim's holder would next call Recall on its name.
	SeeksResult bool
	// Holds is the number of leases on the claim, re-entries included.
	Holds int
	// Ref is the last non-empty Ref that the driver reported for the claim.
	Ref string
	// Seq is the number that the claim was granted with, or 0.
	Seq int64
}

// State is where a claim is.
type State uint8

// The states of a claim.
const (
	Absent State = iota
	Waiting
	Granted
)

// Standing is the store's answer about a claim.
type Standing struct {
	State State

	// NoResult lets the holder of a claim with SeeksResult do without Recall. Acquire may set it
	// for a grant, if a Recall after that grant would have found nothing.
	NoResult bool

	// Seq numbers a grant, from 1 to MaxSeq. An exclusive grant's number is
	// greater than that of every earlier grant of the name, also after the name
	// was idle or the store restarted.
	Seq int64

	// Order, unless it is zero, places a waiting claim among the client's others on its name. It
	// never changes. A lower one is granted first, and equal ones go in order of ID. The client
	// then watches or polls only for the first few, so a long queue costs no more than a short one.
	Order int64

	// Ref is whatever helps the driver to find the claim again. Acquire must
	// give one that is not empty if it needs to tell such claims from others.
	Ref string

	// TTL is what the store really applies. From Acquire, zero means the claim's own.
	// Check may shorten it, and must then give From too.
	TTL time.Duration

	// From is a reading of time.Now, such that the store keeps the claim until
	// at least From plus its TTL. If it is zero, Acquire means the time at which
	// it was called, and Check means that it did not extend the claim.
	From time.Time

	// Wait, if it is set, blocks until a waiting claim is worth another Check,
	// or ctx ends. It misses nothing that happened after this answer. If it
	// knows that the claim has been granted it returns the Seq, and otherwise 0.
	// It is called at most once.
	Wait func(ctx context.Context) (seq int64, err error)

	// Poll is the least time until the next Check of a waiting claim that has
	// no Wait. Checks grow rarer while the queue stands still.
	Poll time.Duration

	// Ahead is the number of waiting claims before a waiting one, apart from
	// shared ones, which go in together. A driver without Wait should give it,
	// so that only claims near the front are checked often.
	Ahead int
}

// Renewal is the store's answer to Renew.
type Renewal struct {
	// Alive is false if the claim is gone, or has lost the grant numbered Seq.
	Alive bool
	// From is as in Standing. Zero means the time at which Renew was called.
	From time.Time
}

// An Entry is any client's claim, as Inspect finds it. The claim of another
// library, or one that cannot be read, has Limit 1 and an ID that the driver
// makes up.
type Entry struct {
	Details
	Granted bool
	// Seq is as in Standing, or 0 if it is not known.
	Seq int64
}

// Grant applies the grant rule to a queue. It sets Granted on the entries that
// hold the lock, which are always the first ones, and returns their number.
func Grant(queue []Entry) int {
	holders, limit := 0, Unlimited
	for i := range queue {
		limit = min(limit, queue[i].Limit)
		queue[i].Granted = i < limit
		if queue[i].Granted {
			holders++
		}
	}
	return holders
}
