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

// A view is a name's keys. The main key is read after the others, so a claim that
// moves there meanwhile is not missed.
type view struct {
	queued []*api.KVPair
	main   *api.KVPair // nil if it is missing, or was not needed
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

func (c *conn) readQueues(ctx context.Context, names []string) []view {
	parts, views := make([]*part, len(names)), make([]view, len(names))
	for i, name := range names {
		parts[i] = newPart(api.KVTxnOp{Verb: api.KVGetTree, Key: c.dir(name)})
	}
	c.commit(ctx, parts...)
	for i, p := range parts {
		views[i] = view{queued: p.trees[c.dir(names[i])], err: p.err}
	}
	return views
}

func (c *conn) readMains(ctx context.Context, names []string, views []view, needed func(i int) bool) {
	parts := make([]*part, len(names))
	for i, name := range names {
		if views[i].err == nil && needed(i) {
			parts[i] = newPart(api.KVTxnOp{Verb: api.KVGet, Key: c.main(name)})
		}
	}
	c.commit(ctx, parts...)
	for i, p := range parts {
		if p != nil {
			views[i] = view{queued: views[i].queued, main: p.found[c.main(names[i])], err: p.err}
		}
	}
}

func (c *conn) look(ctx context.Context, names []string) []view {
	views := c.readQueues(ctx, names)
	c.readMains(ctx, names, views, func(int) bool { return true })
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
		report(i, slices.DeleteFunc(entries, func(e backend.Entry) bool { return keys[e.ID].Session == "" }), v.err)
	}
	return nil
}
