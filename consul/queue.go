package consul

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"

	"github.com/hashicorp/consul/api"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/queue"
)

// An exclusive holder has the main key, <namespace>/<name>, as api.Lock would, with
// the value "<ID> <seq, or 0 for the key's CreateIndex> <record>". Every other claim
// has a key under that, and its seq is that key's CreateIndex. The queue is in
// order of seq, and an exclusive claim at its head moves to the main key.

func (c *conn) main(name string) string         { return c.prefix + layout.Plain.Escape(name) }
func (c *conn) dir(name string) string          { return c.main(name) + "/" }
func (c *conn) queued(cl *backend.Claim) string { return c.dir(cl.Name) + c.pool.KeyOf(cl) }

func (c *conn) lockMain(cl *backend.Claim, session string, seq int64) api.KVTxnOp {
	value := layout.AppendRecord(fmt.Appendf(nil, "%s %d ", cl.ID, seq), &cl.Details)
	return api.KVTxnOp{Verb: api.KVLock, Key: c.main(cl.Name), Value: value, Flags: api.LockFlagValue, Session: session}
}

func (c *conn) lockQueued(cl *backend.Claim, session string) api.KVTxnOp {
	return api.KVTxnOp{Verb: api.KVLock, Key: c.queued(cl), Value: layout.Entry(&cl.Details), Session: session}
}

// mainEntry reads a main key. Another library's holder has Seq 0, so it sorts first.
func mainEntry(kv *api.KVPair) backend.Entry {
	if fields := bytes.SplitN(kv.Value, []byte(" "), 3); len(fields) == 3 && len(fields[0]) == 32 {
		if seq, err := strconv.ParseInt(string(fields[1]), 10, 64); err == nil {
			return backend.Entry{Details: layout.ParseRecord(string(fields[0]), fields[2]), Seq: cmp.Or(seq, int64(kv.CreateIndex))}
		}
	}
	// A session's ID would let anyone who sees it end the session.
	return backend.Entry{Details: backend.Details{ID: fmt.Sprint("foreign-", kv.ModifyIndex), Limit: 1}}
}

// A view is a name's keys, which the claims of a batch share. The main key is read after the others, so a claim that
// moves there meanwhile is not missed.
type view struct {
	name   string
	queued []*api.KVPair // all, or those that can be ahead of the claims in question
	long   bool          // the whole queue is
	main   *api.KVPair   // nil if it is missing, or was not needed
	err    error

	ordered []backend.Entry        // with keys, what entries last gave
	keys    map[string]*api.KVPair // nil until then
}

func (v *view) held() bool { return v.main != nil && v.main.Session != "" }

// all returns the keys that were read, the main key first.
func (v *view) all() []*api.KVPair {
	if v.main == nil {
		return v.queued
	}
	return append([]*api.KVPair{v.main}, v.queued...)
}

// entries returns the queue with its abandoned claims, and each entry's key by its ID.
func (v *view) entries() ([]backend.Entry, map[string]*api.KVPair) {
	if v.keys != nil {
		return v.ordered, v.keys
	}
	var entries []backend.Entry
	keys := map[string]*api.KVPair{}
	for _, kv := range v.all() {
		if kv.Session == "" && !v.abandoned(kv) {
			continue
		}
		var e backend.Entry
		if kv == v.main {
			e = mainEntry(kv)
		} else {
			e = backend.Entry{Details: layout.ParseEntry(path.Base(kv.Key), kv.Value), Seq: int64(kv.CreateIndex)}
		}
		if keys[e.ID] == nil {
			entries, keys[e.ID] = append(entries, e), kv
		}
	}
	v.ordered, v.keys = queue.Order(entries), keys
	return v.ordered, v.keys
}

// wholeView takes a part that has read a name's folder.
func (c *conn) wholeView(name string, read *part) *view {
	v := &view{name: name, queued: read.trees[c.dir(name)], err: read.err}
	var listed []queue.Listed
	if v.long = len(v.queued) >= queue.Long; v.long {
		entries, keys := v.entries()
		for i := range entries {
			listed = append(listed, queue.Listed{ID: entries[i].ID, Key: keys[entries[i].ID].Key})
		}
	}
	c.listings.Note(name, listed)
	return v
}

// frontView takes a part that has read the keys of front.
func (c *conn) frontView(name string, front []queue.Listed, read *part) *view {
	v := &view{name: name, queued: read.trees[c.dir(name)], err: read.err, long: true}
	_, keys := v.entries()
	for _, cl := range front {
		if keys[cl.ID] == nil && read.done() {
			c.listings.Drop(name, cl)
		}
	}
	return v
}

func (c *conn) readQueues(ctx context.Context, names []string) []*view {
	return c.readViews(ctx, names, func(string) []queue.Listed { return nil })
}

// maxFront is the most keys of a long queue that are read one by one.
const maxFront = maxOps

// readFronts is readQueues, but may leave out the keys that are behind the claims.
func (c *conn) readFronts(ctx context.Context, claims []backend.Claim) []*view {
	return c.readViews(ctx, queue.Names(claims), func(name string) []queue.Listed {
		others := func(cl backend.Claim) bool { return cl.Name != name }
		return c.listings.Front(name, slices.DeleteFunc(slices.Clone(claims), others), maxFront)
	})
}

// readViews reads each of the names once. It reads only the keys that frontOf gives, if there are any.
func (c *conn) readViews(ctx context.Context, names []string, frontOf func(name string) []queue.Listed) []*view {
	parts, fronts, views := make([]*part, len(names)), make([][]queue.Listed, len(names)), make([]*view, len(names))
	for i, name := range names {
		if slices.Index(names, name) < i {
			continue
		}
		parts[i], fronts[i] = newPart(), frontOf(name)
		for _, cl := range fronts[i] { // KVGet would fail the transaction if the key is gone
			parts[i].ops = append(parts[i].ops, api.KVTxnOp{Verb: api.KVGetTree, Key: cl.Key})
		}
		if fronts[i] == nil {
			parts[i].ops = []api.KVTxnOp{{Verb: api.KVGetTree, Key: c.dir(name)}}
		}
	}
	c.commit(ctx, parts...)
	for i, name := range names {
		switch {
		case parts[i] == nil:
			views[i] = views[slices.Index(names, name)]
		case fronts[i] == nil:
			views[i] = c.wholeView(name, parts[i])
		default:
			views[i] = c.frontView(name, fronts[i], parts[i])
		}
	}
	return views
}

func (c *conn) readMains(ctx context.Context, views []*view, needed func(i int) bool) {
	var parts []*part
	reads := map[*view]*part{}
	for i, v := range views {
		if v.err == nil && reads[v] == nil && needed(i) {
			reads[v] = newPart(api.KVTxnOp{Verb: api.KVGet, Key: c.main(v.name)})
			parts = append(parts, reads[v])
		}
	}
	c.commit(ctx, parts...)
	for v, p := range reads {
		v.main, v.err, v.keys = p.found[c.main(v.name)], p.err, nil
	}
}

func (c *conn) look(ctx context.Context, names []string) []*view {
	views := c.readQueues(ctx, names)
	c.readMains(ctx, views, func(int) bool { return true })
	return views
}

func (c *conn) Inspect(ctx context.Context, names []string, report backend.Report[[]backend.Entry]) error {
	// A folder that the token may not read looks empty.
	views, checks := c.look(ctx, names), make([]*part, len(names))
	for i, v := range views {
		if v.err == nil && len(v.queued) == 0 {
			checks[i] = readCheck(c.dir(names[i]))
		}
	}
	c.commit(ctx, checks...)
	for i, v := range views {
		if checks[i] != nil {
			v.err = checks[i].err
		}
		// An abandoned claim keeps its place so that no later one is granted too soon, but
		// its client no longer holds or waits.
		entries, keys := v.entries()
		report(i, slices.DeleteFunc(slices.Clone(entries), func(e backend.Entry) bool { return keys[e.ID].Session == "" }), v.err)
	}
	return nil
}
