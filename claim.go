package anylock

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
)

// errDropped says that a waiting claim is no longer in the store's queue.
var errDropped = errors.New("the claim was dropped")

// A claim is one of this client's places in a queue in the store. Client.mu
// guards it.
//
// A claim counts only while it has been valid without a break. One that lapses,
// even as a waiter, is never used again: others may have been granted in the
// belief that it had expired.
type claim struct {
	backend.Claim
	client  *Client
	applied time.Duration // the TTL that the store applies; 0 until it has answered
	from    time.Time     // the store keeps the claim until from + applied

	group *renewer // set while it is being renewed
	index int      // in group.claims

	// While it waits:
	wait func(context.Context) (int64, error)
	poll time.Duration
	wake context.CancelFunc // ends its caller's pause

	// Once it is granted:
	hold *hold
	line *line // the local queue that it serves, if any

	// Once it is of no more use:
	notBefore time.Time // when its removal is due
	removal   *removal  // the attempt in progress, if any

	sending    bool // its Acquire has not finished
	local      bool // it was granted by LocalFallback, and is not in the store
	unanswered bool // its last renewal has had no answer
	retired    bool
	removed    bool
}

// validUntil is when the claim must be taken for lost. The margin is for clock
// drift, and gives the holder time to stop.
func (cl *claim) validUntil() time.Time { return cl.from.Add(cl.applied - cl.applied/10) }

// snapshot returns the claim as a driver takes it. It locks Client.mu.
func (cl *claim) snapshot() backend.Claim {
	cl.client.mu.Lock()
	defer cl.client.mu.Unlock()
	return cl.Claim
}

func (cl *claim) interrupt() {
	if cl.wake != nil {
		cl.wake()
		cl.wake = nil
	}
}

func newID() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	return hex.EncodeToString(id[:])
}

// enqueue makes a new claim for k.
func (c *Client) enqueue(k *call, deadline time.Time) (*Lease, error) {
	now := time.Now()
	cl := &claim{client: c, from: now, sending: true, Claim: backend.Claim{
		Name:    k.key,
		Details: backend.Details{ID: newID(), Limit: k.limit(), TTL: k.ttl, Since: now, Owner: c.owner, Value: k.value},
		NoWait:  k.overdue(now),
		Holds:   1,
	}}
	k.claim = cl

	var standing backend.Standing
	var failure error
	done := make(chan struct{})
	op := &batch.Op[backend.Claim, backend.Standing]{Request: cl.Claim, Done: func(s backend.Standing, err error) {
		standing, failure = s, c.storeError(err)
		c.enqueued(cl, s, err)
		close(done)
	}}
	if k.ctx.Done() == nil && !k.hurried { // nothing but Close could interrupt the caller
		c.acquires.Run(op, deadline)
	} else {
		c.acquires.Submit(op)
	}
	err := c.await(k.ctx, done, deadline)
	if err == nil {
		err = failure
	}

	c.mu.Lock()
	defer c.unlockAndTell()
	switch {
	case err != nil && op.Withdraw():
		k.claim = nil
		return nil, err
	case err != nil:
		// The outcome is unknown. The next attempt removes this claim first.
		c.retire(cl, time.Time{})
		c.startRemoval(cl)
		return nil, err
	case standing.State == backend.Absent:
		k.claim = nil
		return nil, ErrLocked
	}
	lease, err := c.settle(k, standing)
	if errors.Is(err, errDropped) {
		err = fmt.Errorf("%w: its answer took most of the TTL of %v", ErrUnavailable, cl.applied)
	}
	return lease, err
}

// enqueued records the store's answer to a claim's Acquire, whether or not its
// caller is still there.
func (c *Client) enqueued(cl *claim, s backend.Standing, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	cl.sending = false
	if err == nil {
		cl.Ref, cl.applied = s.Ref, s.TTL
		if s.TTL == 0 {
			cl.applied = cl.TTL
		}
	}
	if cl.removal != nil { // it was waiting for this answer
		cl.removal.op.Request = cl.Claim
		c.releases.Submit(&cl.removal.op)
	}
}

// recheck asks where k's waiting claim stands. If that fails, the claim keeps
// its place.
func (c *Client) recheck(k *call, deadline time.Time) (*Lease, error) {
	c.mu.Lock()
	request, retired := k.claim.Claim, k.claim.retired
	c.mu.Unlock()
	if retired {
		k.claim = nil
		return nil, errDropped
	}

	var standing backend.Standing
	var failure error
	done := make(chan struct{})
	op := &batch.Op[backend.Claim, backend.Standing]{Request: request, Done: func(s backend.Standing, err error) {
		standing, failure = s, c.storeError(err)
		close(done)
	}}
	c.checks.Submit(op)
	if err := c.await(k.ctx, done, deadline); err != nil {
		op.Withdraw()
		return nil, err
	}
	if failure != nil {
		return nil, failure
	}
	c.mu.Lock()
	defer c.unlockAndTell()
	return c.settle(k, standing)
}

// settle acts on the store's answer about k's claim. It gives ErrLocked if the
// claim waits.
func (c *Client) settle(k *call, s backend.Standing) (*Lease, error) {
	cl, now := k.claim, time.Now()
	unbroken := !cl.retired && (cl.group == nil || now.Before(cl.validUntil()))
	if s.Ref != "" {
		cl.Ref = s.Ref
	}
	// A grant counts from its own answer, whatever the renewals of its wait said.
	if !s.From.IsZero() && (cl.group == nil || s.State == backend.Granted || s.From.After(cl.from)) {
		cl.from = s.From
	}
	switch {
	case c.closed:
		return nil, ErrClosed
	case !unbroken || s.State == backend.Absent || !now.Before(cl.validUntil()):
		c.retire(cl, time.Time{})
		c.startRemoval(cl)
		k.claim = nil
		return nil, errDropped
	case s.State == backend.Granted && c.granted[k.key].barredLocally(cl.Limit):
		c.retire(cl, time.Time{})
		c.startRemoval(cl)
		k.claim = nil
		return nil, ErrLocked
	case s.State == backend.Granted && (s.Seq < 1 || s.Seq > backend.MaxSeq):
		return nil, invalid("the store's sequence number %d does not fit in a token", s.Seq)
	}
	if cl.group == nil {
		c.startRenewing(cl)
	}
	if s.State == backend.Waiting {
		cl.wait, cl.poll = s.Wait, s.Poll
		return nil, ErrLocked
	}

	cl.Seq, cl.wait, cl.wake = s.Seq, nil, nil
	return c.win(k, cl, now), nil
}

// win ends k's contention with a lease on a claim that has just been granted.
func (c *Client) win(k *call, cl *claim, now time.Time) *Lease {
	if cl.line = k.line; k.line != nil {
		k.line.beginTurn(now)
	}
	c.count(cl, 1)
	c.contenders.add(-1)
	return cl.grant(k, cl.Seq<<turnBits, now)
}

// listen says how to wait for cl, and arranges for wake to be called if cl is
// dropped meanwhile.
func (c *Client) listen(cl *claim, wake context.CancelFunc) (wait func(context.Context) (int64, error), poll time.Duration, alive bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wait, cl.wait, cl.wake = cl.wait, nil, wake
	return wait, cl.poll, !cl.retired && !c.closed
}

// acceptPush takes a grant that the store pushed. If that is no use, the next
// attempt finds out why.
func (c *Client) acceptPush(k *call, seq int64) *Lease {
	c.mu.Lock()
	defer c.unlockAndTell()
	lease, _ := c.settle(k, backend.Standing{State: backend.Granted, Seq: seq})
	return lease
}
