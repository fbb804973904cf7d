package consul

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/queue"
	"github.com/anylock/anylock/internal/sessions"
)

func (c *conn) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return c.pool.Acquire(ctx, claims, report, c.enqueue)
}

// tryMain returns the part by which an exclusive claim takes the main key, or nil if it is to queue.
//
// A transaction cannot require a folder to be empty. So the claim gives the key back if it finds that
// others were queued. A folder that the token may not read would look empty, so the part also checks
// the claim's own key in the folder, which Consul denies to such a token.
func (c *conn) tryMain(cl *backend.Claim, session string) *part {
	if _, contended := c.contended.Get(cl.Name); cl.Limit > 1 || cl.Behind || contended && !cl.NoWait {
		return nil
	}
	try := newPart(api.KVTxnOp{Verb: api.KVCheckNotExists, Key: c.main(cl.Name)}, api.KVTxnOp{Verb: api.KVCheckNotExists, Key: c.queued(cl)},
		c.lockMain(cl, session, 0), api.KVTxnOp{Verb: api.KVGetTree, Key: c.dir(cl.Name)})
	if cl.SeeksResult { // If there is one, the claim takes the long way through the queue.
		try.ops = append(try.ops, api.KVTxnOp{Verb: api.KVCheckNotExists, Key: c.resultKey(layout.Plain.Escape(cl.Name))})
	}
	return try
}

func (c *conn) enqueue(ctx context.Context, session string, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	tries, views := make([]*part, len(claims)), make([]*view, len(claims))
	for i := range claims {
		tries[i], views[i] = c.tryMain(&claims[i], session), &view{name: claims[i].Name}
	}
	c.commit(ctx, tries...)
	c.readMains(ctx, views, func(i int) bool { return claims[i].NoWait && tries[i] != nil && tries[i].refused })

	joins, reported := make([]*part, len(claims)), false
	for i, try := range tries {
		cl := &claims[i]
		var ops []api.KVTxnOp
		switch {
		case try != nil && errors.Is(try.err, sessions.ErrGone) && !reported:
			return try.err
		case try != nil && try.err != nil:
			reported = true
			report(i, backend.Standing{}, markUnwritten(try.err))
			continue
		case views[i].held():
			reported = true
			report(i, backend.Standing{}, nil)
			continue
		case try != nil && try.done():
			main := try.found[c.main(cl.Name)]
			if len(try.trees[c.dir(cl.Name)]) == 0 {
				s := holding(inMain, main, int64(main.CreateIndex))
				reported, s.NoResult = true, cl.SeeksResult
				report(i, s, nil)
				continue
			}
			ops = append(ops, api.KVTxnOp{Verb: api.KVDeleteCAS, Key: main.Key, Index: main.ModifyIndex})
		}
		joins[i] = newPart(append(ops, api.KVTxnOp{Verb: api.KVCheckNotExists, Key: c.queued(cl)}, c.lockQueued(cl, session))...)
		if readsAsItJoins(claims, i) {
			joins[i].ops = append(joins[i].ops, api.KVTxnOp{Verb: api.KVGetTree, Key: c.dir(cl.Name)})
		}
	}
	c.commit(ctx, joins...)

	for i, join := range joins {
		if join == nil {
			continue
		}
		if join.refused {
			// A session that has ended may have left the claim's key taken, or under a lock delay.
			join.err = cmp.Or(c.keepAlive(ctx, session), errors.New("the claim's keys changed as it was made"))
		}
		if errors.Is(join.err, sessions.ErrGone) && !reported {
			return join.err
		}
		if tries[i] == nil || !tries[i].done() { // After a try that succeeded, the claim has written the main key.
			join.err = markUnwritten(join.err)
		}
	}
	c.reportJoins(ctx, session, claims, joins, report)
	return nil
}

// readsAsItJoins is false for claims that share a name, which read it once when all have joined.
func readsAsItJoins(claims []backend.Claim, i int) bool {
	cl := &claims[i]
	return !cl.Behind && !slices.ContainsFunc(claims, func(other backend.Claim) bool { return other.Name == cl.Name && other.ID != cl.ID })
}

func (c *conn) reportJoins(ctx context.Context, session string, claims []backend.Claim, joins []*part, report backend.Report[backend.Standing]) {
	noteAndReport := func(i int, s backend.Standing, err error) {
		c.contended.Note(claims[i].Name, struct{}{}, s.State == backend.Waiting)
		report(i, s, err)
	}
	read, unread := batch.NewPart[backend.Claim](noteAndReport), batch.NewPart[backend.Claim](noteAndReport)
	var views []*view
	for i, join := range joins {
		switch cl := &claims[i]; {
		case join == nil:
		case join.err != nil:
			report(i, backend.Standing{}, join.err)
		case cl.Behind && join.found[c.queued(cl)] != nil:
			noteAndReport(i, polling(int64(join.found[c.queued(cl)].CreateIndex), 0), nil)
		case readsAsItJoins(claims, i):
			read.Add(i, *cl)
			views = append(views, c.wholeView(cl.Name, join))
		default:
			unread.Add(i, *cl)
		}
	}
	sessionOf := func(*backend.Claim) string { return session }
	c.reportStandings(ctx, read.Items, views, sessionOf, read.Report)
	c.reportStandings(ctx, unread.Items, c.readQueues(ctx, queue.Names(unread.Items)), sessionOf, unread.Report)
}

func (c *conn) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	// A claim at the head that has been woken most likely finds the main key free.
	moves := make([]*part, len(claims))
	for i := range claims {
		if r := refOf(&claims[i]); r.place == atHead {
			moves[i] = c.promote(&claims[i], c.pool.SessionOf(&claims[i]), int64(r.index), nil)
		}
	}
	c.commit(ctx, moves...)
	rest := batch.NewPart[backend.Claim](report)
	for i, move := range moves {
		if move != nil && move.done() {
			report(i, c.promoted(&claims[i], move, int64(refOf(&claims[i]).index)), nil)
		} else {
			rest.Add(i, claims[i])
		}
	}
	c.reportStandings(ctx, rest.Items, c.readFronts(ctx, rest.Items), c.pool.SessionOf, rest.Report)
	return nil
}

// promote moves a claim to the main key. api.Lock leaves that key in place when it unlocks, and
// free is then the key as it was read.
func (c *conn) promote(cl *backend.Claim, session string, seq int64, free *api.KVPair) *part {
	vacant := api.KVTxnOp{Verb: api.KVCheckNotExists, Key: c.main(cl.Name)}
	if free != nil {
		vacant = api.KVTxnOp{Verb: api.KVCheckIndex, Key: free.Key, Index: free.ModifyIndex}
	}
	return newPart(api.KVTxnOp{Verb: api.KVCheckIndex, Key: c.queued(cl), Index: uint64(seq)}, vacant,
		c.lockMain(cl, session, seq), api.KVTxnOp{Verb: api.KVDelete, Key: c.queued(cl)})
}

func (c *conn) promoted(cl *backend.Claim, move *part, seq int64) backend.Standing {
	return holding(inMain, move.found[c.main(cl.Name)], seq)
}

// reportStandings reports where claims stand, given their folders, and promotes those that
// can be.
func (c *conn) reportStandings(ctx context.Context, claims []backend.Claim, views []*view, session func(*backend.Claim) string, report backend.Report[backend.Standing]) {
	c.readMains(ctx, views, func(i int) bool {
		entries, _ := views[i].entries()
		return queue.Standing(entries, queue.Index(entries, claims[i].ID)).State != backend.Waiting || views[i].hasAbandoned()
	})
	c.removeAbandoned(ctx, views, func(i int) string { return session(&claims[i]) })
	moves, seqs := make([]*part, len(claims)), make([]int64, len(claims))
	for i, v := range views {
		cl := &claims[i]
		entries, keys := v.entries()
		at := queue.Index(entries, cl.ID)
		s := queue.Standing(entries, at)
		switch {
		case v.err != nil || s.State == backend.Absent || keys[cl.ID].Session == "":
			s = backend.Standing{}
		case keys[cl.ID] == v.main: // An earlier promotion succeeded, and its reply was lost.
			s = holding(inMain, v.main, entries[at].Seq)
		case s.State == backend.Waiting:
			s = c.behind(cl, v, at)
		case cl.Limit > 1:
			s = holding(inQueue, keys[cl.ID], s.Seq)
		case v.held(): // A later claim has tried the main key, and is about to give it back.
			s = c.watching(cl, s.Seq, 0, true, []*api.KVPair{v.main}, longestWatch)
		default:
			moves[i], seqs[i] = c.promote(cl, session(cl), s.Seq, v.main), s.Seq
			continue
		}
		report(i, s, v.err)
	}
	c.commit(ctx, moves...)
	for i, move := range moves {
		switch {
		case move == nil:
		case move.done():
			report(i, c.promoted(&claims[i], move, seqs[i]), nil)
		case move.err == nil || errors.Is(move.err, sessions.ErrGone):
			// Someone was quicker, or the key has a lock delay, whose end wakes nobody.
			report(i, polling(seqs[i], 0), nil)
		default:
			report(i, backend.Standing{}, move.err)
		}
	}
}
