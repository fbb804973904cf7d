package consul

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/queue"
	"github.com/anylock/anylock/internal/sessions"
)

// A ref is where a claim was last seen.
type ref struct {
	place byte
	index uint64 // the key's ModifyIndex; a waiter's is also its seq
	seq   int64  // that it was granted with, or 0
}

const (
	inMain  = 'm'
	inQueue = 'q'
	atHead  = 'h' // of the queue, and exclusive: it needs only the main key
)

func (r ref) String() string {
	return string(r.place) + strconv.FormatUint(r.index, 10) + " " + strconv.FormatInt(r.seq, 10)
}

func refOf(cl *backend.Claim) (r ref) {
	if cl.Ref != "" {
		index, seq, _ := strings.Cut(cl.Ref[1:], " ")
		r.place = cl.Ref[0]
		r.index, _ = strconv.ParseUint(index, 10, 64)
		r.seq, _ = strconv.ParseInt(seq, 10, 64)
	}
	return r
}

// holding is the standing of a claim that is granted, and has the key kv.
func holding(place byte, kv *api.KVPair, seq int64) backend.Standing {
	return backend.Standing{State: backend.Granted, Seq: seq, Ref: ref{place, kv.ModifyIndex, seq}.String()}
}

// A requirement is what applyIf asks of a claim.
type requirement int

const (
	anyKey    requirement = iota // it has a key, even an abandoned one
	unchanged                    // it is still granted if it has a Seq, and otherwise in the queue
	granted                      // it has the grant numbered Seq
)

func (r requirement) needsGrant(cl *backend.Claim) bool {
	return r == granted || r == unchanged && cl.Seq != 0
}

// An outcome says whether applyIf found a claim as required, and not abandoned.
type outcome struct {
	found bool
	err   error
	keys  map[string]*api.KVPair // as in a part
}

func outcomeOf(p *part) outcome {
	if errors.Is(p.err, sessions.ErrGone) {
		return outcome{}
	}
	return outcome{p.done(), p.err, p.found}
}

// mostSearches bounds the searches for a claim whose key changes before each write.
const mostSearches = 8

// applyIf runs ops on the key of each claim that meets a requirement, with a check
// that it still does. It tries the place in the claim's ref first, and then searches.
func (c *conn) applyIf(ctx context.Context, claims []backend.Claim, need requirement, ops func(cl *backend.Claim, key string) []api.KVTxnOp) []outcome {
	parts, outcomes := make([]*part, len(claims)), make([]outcome, len(claims))
	for i := range claims {
		if checks := c.stillAtRef(&claims[i], need); checks != nil {
			parts[i] = newPart(append(checks, ops(&claims[i], checks[0].Key)...)...)
		}
	}
	c.commit(ctx, parts...)
	var missing []int
	for i, p := range parts {
		if p == nil || p.refused {
			missing = append(missing, i)
		} else {
			outcomes[i] = outcomeOf(p)
		}
	}

	for searches := 0; len(missing) > 0 && searches < mostSearches; searches++ {
		sought := make([]backend.Claim, len(missing))
		for j, i := range missing {
			sought[j] = claims[i]
		}
		keys, errs := c.search(ctx, sought, need)
		parts = make([]*part, len(sought))
		for j, kv := range keys {
			if kv != nil {
				check := api.KVTxnOp{Verb: api.KVCheckIndex, Key: kv.Key, Index: kv.ModifyIndex}
				parts[j] = newPart(append([]api.KVTxnOp{check}, ops(&sought[j], kv.Key)...)...)
			}
		}
		c.commit(ctx, parts...)
		var moved []int
		for j, i := range missing {
			switch p := parts[j]; {
			case p == nil:
				outcomes[i].err = errs[j]
			case p.refused:
				moved = append(moved, i)
			case keys[j].Session == "":
				outcomes[i].err = p.err
			default:
				outcomes[i] = outcomeOf(p)
			}
		}
		missing = moved
	}
	for _, i := range missing {
		outcomes[i].err = errors.New("the claim's key kept changing")
	}
	return outcomes
}

// stillAtRef returns checks that pass only if a claim meets a requirement where it was
// last seen, or nil if its ref cannot show that. The first is of the claim's own key.
func (c *conn) stillAtRef(cl *backend.Claim, need requirement) []api.KVTxnOp {
	r := refOf(cl)
	switch {
	case cl.Ref == "", need.needsGrant(cl) && (r.seq == 0 || r.seq != cl.Seq):
		return nil
	case r.place == inMain:
		return []api.KVTxnOp{{Verb: api.KVCheckIndex, Key: c.main(cl.Name), Index: r.index}}
	}
	checks := []api.KVTxnOp{{Verb: api.KVCheckIndex, Key: c.queued(cl), Index: r.index}}
	if need.needsGrant(cl) {
		// No key can enter the folder ahead of the claim's. But api.Lock ignores the
		// folder, and may have taken the main key.
		checks = append(checks, api.KVTxnOp{Verb: api.KVCheckNotExists, Key: c.main(cl.Name)})
	}
	return checks
}

// search returns the key of each claim that meets a requirement, and nil for the others.
func (c *conn) search(ctx context.Context, claims []backend.Claim, need requirement) ([]*api.KVPair, []error) {
	views := c.readQueues(ctx, queue.Names(claims))
	c.readMains(ctx, views, func(i int) bool {
		_, keys := views[i].entries()
		return keys[claims[i].ID] == nil || need.needsGrant(&claims[i])
	})
	found, errs := make([]*api.KVPair, len(claims)), make([]error, len(claims))
	for i, v := range views {
		if errs[i] = v.err; v.err == nil && v.meets(&claims[i], need) {
			found[i] = v.keys[claims[i].ID]
		}
	}
	return found, errs
}

func (v *view) meets(cl *backend.Claim, need requirement) bool {
	entries, keys := v.entries()
	switch kv := keys[cl.ID]; {
	case kv == nil, kv.Session == "" && need != anyKey:
		return false
	case !need.needsGrant(cl):
		return true
	default:
		// An exclusive claim is granted by having the main key, wherever it is in the queue.
		e := entries[queue.Index(entries, cl.ID)]
		return e.Seq == cl.Seq && (kv == v.main || e.Granted && e.Limit > 1)
	}
}
