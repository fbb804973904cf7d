package consul

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/anylock/anylock/internal/layout"
)

// An abandoned claim is a key that an agentSession left when it ended. Its holder may
// not know yet, so it keeps its place in the queue until its lock delay is over.

const (
	abandonedSweepInterval = 10 * time.Minute
	abandonedSweepNames    = 1024 // so that a sweep costs little in a large namespace
)

// abandoned tells such a key from a live one, and from what other programs have stored.
func (v *view) abandoned(kv *api.KVPair) bool {
	switch {
	case kv.Session != "":
		return false
	case kv == v.main:
		return mainEntry(kv).Seq != 0
	}
	return layout.ParseEntry("", kv.Value).ID != ""
}

func (v *view) hasAbandoned() bool { return slices.ContainsFunc(v.all(), v.abandoned) }

// removeAbandoned removes the abandoned claims whose lock delay is over, from the store
// and from views. Consul reveals a lock delay only by refusing to lock the key, so each
// removal locks it first, with the session that is given for its view.
func (c *conn) removeAbandoned(ctx context.Context, views []*view, session func(i int) string) {
	type version struct {
		key   string
		index uint64
	}
	removals := map[version]*part{}
	var parts []*part
	for i, v := range views {
		for _, kv := range v.all() {
			if at := (version{kv.Key, kv.ModifyIndex}); v.abandoned(kv) && removals[at] == nil {
				removals[at] = newPart(api.KVTxnOp{Verb: api.KVCheckIndex, Key: kv.Key, Index: kv.ModifyIndex},
					api.KVTxnOp{Verb: api.KVLock, Key: kv.Key, Session: session(i)}, api.KVTxnOp{Verb: api.KVDelete, Key: kv.Key})
				parts = append(parts, removals[at])
			}
		}
	}
	if len(parts) == 0 {
		return
	}
	c.commit(ctx, parts...)
	removed := func(kv *api.KVPair) bool {
		p := removals[version{kv.Key, kv.ModifyIndex}]
		return p != nil && p.done()
	}
	for _, v := range views {
		if v.main != nil && removed(v.main) {
			v.main = nil
		}
		v.queued, v.keys = slices.DeleteFunc(slices.Clone(v.queued), removed), nil
	}
}

// sweepAbandoned removes the abandoned claims on names that nobody asks for again. What
// it misses or fails to remove is left for the next sweep.
func (c *conn) sweepAbandoned(ctx context.Context) time.Duration {
	names, _, _ := c.Names(ctx, "", "")
	rand.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	var views []*view
	for names := range slices.Chunk(names[:min(len(names), abandonedSweepNames)], maxOps) {
		views = append(views, slices.DeleteFunc(c.look(ctx, names), func(v *view) bool { return !v.hasAbandoned() })...)
	}
	if len(views) > 0 { // The sweep makes its own session, since an idle client has none.
		if s, _, err := c.createSession(ctx, api.SessionEntry{Behavior: api.SessionBehaviorDelete}, time.Minute); err == nil {
			c.removeAbandoned(ctx, views, func(int) string { return s.id })
			_ = s.End(ctx) // or else it expires
		}
	}
	return abandonedSweepInterval
}
