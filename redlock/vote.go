package redlock

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/inbox"
	"github.com/anylock/anylock/internal/redisq"
)

func (c *conn) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	if !c.vetted.Load() { // The client may not have come from an Open that waits.
		if err := c.Ping(ctx); err != nil {
			return err
		}
	}
	return c.vote(ctx, claims, c.keys.Acquire, report)
}

func (c *conn) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	for i := range claims {
		c.pushes.forget(claims[i].ID)
	}
	return c.vote(ctx, claims, c.keys.Check, report)
}

// A ballot is one round of votes on a batch of claims. Each server keeps its own
// queue, and a grant there is a vote.
type ballot struct {
	*round[redisq.Reply]
	claims []backend.Claim
	floor  int64
	mark   inbox.Mark
	sent   time.Time
}

func (c *conn) vote(ctx context.Context, claims []backend.Claim, build func([]backend.Claim, int64) *redisq.Call, report backend.Report[backend.Standing]) error {
	b := ballot{claims: claims, mark: c.inbox.Mark(), sent: time.Now()}
	b.round = c.propose(len(claims), func(floor int64) *redisq.Call {
		b.floor = floor
		return c.guard(build(claims, floor))
	})
	// A claim without a majority either waits or is gone, and the slower servers may decide which.
	voted, found := settled(b.round, len(claims), votes), settled(b.round, len(claims), presence)
	if err := b.await(ctx, func() bool { return voted() && found() }); err != nil {
		return err
	}
	var lost, unsure []int
	var winners []backend.Claim
	for i, cl := range claims {
		switch t := count(b.round, i); {
		case c.minUptime > 0 && cl.TTL > c.minUptime:
			report(i, backend.Standing{}, fmt.Errorf("%w: the TTL of %v is longer than min_uptime", backend.ErrInvalid, cl.TTL))
		case t.votes < b.majority:
			lost = append(lost, i)
		case t.agree >= b.majority && !hasPermits(&cl):
			report(i, b.grant(i, t.seq), nil)
		default:
			cl.Seq = t.seq
			unsure, winners = append(unsure, i), append(winners, cl)
		}
	}
	if len(winners) > 0 {
		confirmed, err := c.confirm(ctx, winners)
		for j, i := range unsure {
			switch {
			case err != nil:
				report(i, backend.Standing{}, err)
			case confirmed[j]:
				// Validity counts from the votes, and not from their confirmation. If a vote
				// expired in between, a later holder may have come and gone.
				report(i, b.grant(i, winners[j].Seq), nil)
			default:
				b.claims[i].Seq = winners[j].Seq // confirm has renumbered its votes
				lost = append(lost, i)
			}
		}
	}
	c.concede(&b, lost, report)
	return nil
}

// grant is the standing of a claim with a majority. An earlier holder's result is on a majority too, so
// one of the voters would have it.
func (b *ballot) grant(i int, seq int64) backend.Standing {
	t := count(b.round, i)
	return backend.Standing{State: backend.Granted, Seq: seq, From: b.sent, NoResult: b.claims[i].SeeksResult && t.noResult == t.votes}
}

func hasPermits(cl *backend.Claim) bool { return cl.Limit > 1 && cl.Limit < backend.Unlimited }

// concede answers for the claims without a majority. Each gives up its votes and
// takes one ticket on all servers, so that split votes go to the earliest claim.
func (c *conn) concede(b *ballot, lost []int, report backend.Report[backend.Standing]) {
	tickets := map[int]int64{}
	var gone []backend.Claim
	for _, i := range lost {
		cl, t := &b.claims[i], count(b.round, i)
		switch {
		case cl.NoWait:
			gone = append(gone, *cl)
		case t.present < b.majority:
		default:
			tickets[i] = b.ticket(i)
			if cl.Ref == "" && cl.Limit == 1 && t.votes == 0 {
				c.pushes.expect(cl.ID)
			}
		}
	}
	if len(gone) > 0 {
		c.broadcast(c.keys.Release(gone, 0))
	}
	for _, a := range b.answers {
		c.yield(b, tickets, a)
	}
	for _, i := range lost {
		ticket, waits := tickets[i]
		t, id, mark := count(b.round, i), b.claims[i].ID, b.mark
		earliestRenewal := b.claims[i].Since.Add(b.claims[i].TTL / 10)
		switch {
		case !waits && !b.claims[i].NoWait && t.present+b.pending >= b.majority:
			report(i, backend.Standing{}, errTooFew)
			continue
		case !waits:
			report(i, backend.Standing{}, nil)
			continue
		case t.votes > 0:
			// A server may give the claim its vote straight back. That vote could be the one that an
			// earlier claim lacks, so the claim soon checks, and yields it again.
			t.checkAfter = min(t.checkAfter, 20*time.Millisecond+time.Since(b.claims[i].Since)/16, 250*time.Millisecond)
		}
		report(i, backend.Standing{State: backend.Waiting, Ref: strconv.FormatInt(ticket, 10), From: b.sent,
			Wait: func(ctx context.Context) (int64, error) {
				seq := c.inbox.Wait(ctx, id, mark, t.checkAfter)
				// A renewal may have reached other servers than those that now vote for the claim, so
				// after one the client would overrate how long the votes last. It must then Check.
				if time.Now().After(earliestRenewal) {
					seq = 0
				}
				return seq, nil
			}}, nil)
	}
	if len(tickets) > 0 && b.pending > 0 {
		go func() {
			for range b.pending {
				if a := <-b.inbox; a.err == nil {
					c.yield(b, tickets, a)
				}
			}
		}()
	}
}

// ticket returns a claim's place in the order of waiters. It is the highest ticket among the first
// majority to answer. That shares a server with the majority of each claim queued before, so the
// claim goes behind them all. The ticket is kept in Ref and never raised, since a slow server may
// have queued the claim behind later ones.
func (b *ballot) ticket(i int) int64 {
	if own, err := strconv.ParseInt(b.claims[i].Ref, 10, 64); err == nil {
		return own
	}
	ticket := b.floor
	for _, a := range b.answers[:b.majority] {
		ticket = max(ticket, a.value.Place(i).Ticket)
	}
	return ticket
}

// yield gives one server the claims' tickets, and gives back its votes for them. A yield names the
// number of the vote, and each Check gives a vote a new number. So a yield that comes late cannot
// take away a vote that a later Check has counted.
func (c *conn) yield(b *ballot, tickets map[int]int64, a answer[redisq.Reply]) {
	var concessions []redisq.Concession
	for i, ticket := range tickets {
		cl, p := &b.claims[i], a.value.Place(i)
		if p.Ticket > 0 {
			c.pushes.noteQueued(cl.ID, a.node)
		}
		if p.Seq > 0 || p.Present() && p.Ticket != ticket {
			concessions = append(concessions, redisq.Concession{Name: cl.Name, ID: cl.ID, Ticket: ticket, Seq: max(p.Seq, cl.Seq)})
		}
	}
	// A call for each claim would fill the server's backlog, and releases would then be refused.
	if len(concessions) > 0 {
		c.nodes[a.node].ordered.send(c.keys.Yield(concessions), func(redisq.Reply, error) {})
	}
}
