package consul

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/queue"
	"github.com/anylock/anylock/internal/sessions"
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

// entries returns the queue, and each entry's key by its ID.
func (v *view) entries() ([]backend.Entry, map[string]*api.KVPair) {
	if v.keys != nil {
		return v.ordered, v.keys
	}
	var entries []backend.Entry
	keys := map[string]*api.KVPair{}
	add := func(e backend.Entry, kv *api.KVPair) {
		if keys[e.ID] == nil {
			entries, keys[e.ID] = append(entries, e), kv
		}
	}
	if v.held() {
		add(mainEntry(v.main), v.main)
	}
	for _, kv := range v.queued {
		if kv.Session != "" {
			add(backend.Entry{Details: layout.ParseEntry(path.Base(kv.Key), kv.Value), Seq: int64(kv.CreateIndex)}, kv)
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
	for i, v := range c.look(ctx, names) {
		entries, _ := v.entries()
		report(i, entries, v.err)
	}
	return nil
}

func (c *conn) Names(ctx context.Context, prefix, _ string) (names []string, next string, err error) {
	keys, _, err := c.client.KV().Keys(c.main(prefix), "/", consistent(ctx))
	for _, key := range keys {
		if name, ok := layout.Plain.Unescape(strings.TrimSuffix(strings.TrimPrefix(key, c.prefix), "/")); ok {
			names = append(names, name)
		}
	}
	return slices.Compact(names), "", err
}

// A ref is where a claim was last seen.
type ref struct {
	place byte
	index uint64 // the main key's ModifyIndex, or the queued key's CreateIndex
}

const (
	inMain  = 'm'
	inQueue = 'q'
	atHead  = 'h' // of the queue, and exclusive: it needs only the main key
)

func (r ref) String() string { return string(r.place) + strconv.FormatUint(r.index, 10) }

func refOf(cl *backend.Claim) ref {
	if cl.Ref == "" {
		return ref{}
	}
	index, _ := strconv.ParseUint(cl.Ref[1:], 10, 64)
	return ref{cl.Ref[0], index}
}

// still is the condition that a claim is where it was last seen.
func (c *conn) still(cl *backend.Claim) api.KVTxnOp {
	r := refOf(cl)
	if r.place == inMain {
		return api.KVTxnOp{Verb: api.KVCheckIndex, Key: c.main(cl.Name), Index: r.index}
	}
	return api.KVTxnOp{Verb: api.KVCheckIndex, Key: c.queued(cl), Index: r.index}
}

var errAbsent = errors.New("the claim is not in the store")

// outcome says whether a part of whileThere found its claim.
func (p *part) outcome() (found bool, err error) {
	if errors.Is(p.err, errAbsent) || errors.Is(p.err, sessions.ErrGone) {
		return false, nil
	}
	return p.err == nil, p.err
}

// whileThere runs ops on the key of each claim that is in the store, with a check
// that it still is. The other claims' parts have errAbsent.
func (c *conn) whileThere(ctx context.Context, claims []backend.Claim, ops func(cl *backend.Claim, key string) []api.KVTxnOp) []*part {
	parts := make([]*part, len(claims))
	for i := range claims {
		if cl := &claims[i]; cl.Ref != "" {
			check := c.still(cl)
			parts[i] = newPart(append([]api.KVTxnOp{check}, ops(cl, check.Key)...)...)
		}
	}
	c.commit(ctx, parts...)
	for {
		var moved []int
		var names []string
		for i, p := range parts {
			if p == nil || p.refused {
				moved, names = append(moved, i), append(names, claims[i].Name)
			}
		}
		if len(moved) == 0 {
			return parts
		}
		again := make([]*part, len(moved))
		for j, v := range c.look(ctx, names) {
			i := moved[j]
			switch _, keys := v.entries(); {
			case v.err != nil:
				parts[i] = &part{err: v.err}
			case keys[claims[i].ID] == nil:
				parts[i] = &part{err: errAbsent}
			default:
				kv := keys[claims[i].ID]
				check := api.KVTxnOp{Verb: api.KVCheckIndex, Key: kv.Key, Index: kv.ModifyIndex}
				again[j] = newPart(append([]api.KVTxnOp{check}, ops(&claims[i], kv.Key)...)...)
				parts[i] = again[j]
			}
		}
		c.commit(ctx, again...)
	}
}
