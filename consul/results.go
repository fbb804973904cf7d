package consul

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/layout"
)

// Consul has no clock to ask, and no TTL beyond a day, so results expire by the
// clients' clocks.

func (c *conn) resultKey(escaped string) string { return c.prefix + layout.Results + "/" + escaped }

// minWriteTime is the least time that is allowed for the write of a result.
const minWriteTime = 100 * time.Millisecond

func (c *conn) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (bool, error) {
	o := c.remember(urgent(ctx), []backend.Memo{{Claim: cl, Result: result, Keep: keep}}, false)[0]
	return o.found, o.err
}

func (c *conn) RememberAll(ctx context.Context, memos []backend.Memo, report backend.Report[backend.Remembered]) error {
	for i, o := range c.remember(urgent(ctx), memos, true) {
		if o.found {
			c.pool.Forget(&memos[i].Claim)
		}
		report(i, backend.Remembered{Held: o.found, Released: o.found}, o.err)
	}
	return nil
}

// remember counts Keep from the end of the write, but must choose the expiry before it. So it allows
// for the write, and writes again if that took longer.
func (c *conn) remember(ctx context.Context, memos []backend.Memo, release bool) []outcome {
	for i := range memos {
		defer c.sweeper.Within(layout.SweepAfter(memos[i].Keep))
	}
	start, allowed := time.Now(), max(minWriteTime, 2*time.Duration(c.lastResultWrite.Load()))
	outcomes := c.applyIf(ctx, batch.Claims(memos), granted, func(cl *backend.Claim, key string) []api.KVTxnOp {
		m := &memos[slices.IndexFunc(memos, func(m backend.Memo) bool { return m.ID == cl.ID })]
		ops := c.writeOps(m, start.Add(allowed))
		if release {
			ops = append(ops, api.KVTxnOp{Verb: api.KVDelete, Key: key})
		}
		return ops
	})
	took := time.Since(start)
	var again []*part
	for i, o := range outcomes {
		if o.found {
			c.lastResultWrite.Store(int64(took))
		}
		if stored := o.keys[c.resultKey(layout.Plain.Escape(memos[i].Name))]; o.found && stored != nil && took > allowed {
			notReplaced := api.KVTxnOp{Verb: api.KVCheckIndex, Key: stored.Key, Index: stored.ModifyIndex}
			again = append(again, newPart(append([]api.KVTxnOp{notReplaced}, c.writeOps(&memos[i], time.Now().Add(2*took))...)...))
		}
	}
	c.commit(ctx, again...) // The results are already stored, so a failure here is not the call's.
	return outcomes
}

// writeOps stores a result whose Keep counts from the given time.
func (c *conn) writeOps(m *backend.Memo, from time.Time) []api.KVTxnOp {
	escaped, expires := layout.Plain.Escape(m.Name), from.Add(m.Keep)
	bucket := layout.Bucket(expires, m.Keep)
	return []api.KVTxnOp{
		{Verb: api.KVSet, Key: c.resultKey(escaped), Value: layout.Result(m.Result, expires)},
		{Verb: api.KVSet, Key: c.prefix + layout.Expiries + "/" + bucket + "/" + escaped},
	}
}

func (c *conn) Recall(ctx context.Context, name string) ([]byte, bool, error) {
	return batch.Recall(ctx, c, name)
}

func (c *conn) RecallAll(ctx context.Context, names []string, report backend.Report[backend.Recalled]) error {
	return c.ReadResults(ctx, names, func(i int, a backend.Archived, err error) { report(i, a.Recalled, err) })
}

func (c *conn) ReadResults(ctx context.Context, names []string, report backend.Report[backend.Archived]) error {
	c.sweeper.Start()
	reads := make([]*part, len(names))
	for i, name := range names {
		reads[i] = newPart(api.KVTxnOp{Verb: api.KVGet, Key: c.resultKey(layout.Plain.Escape(name))})
	}
	c.commit(ctx, reads...)
	for i, read := range reads {
		var r backend.Archived
		if read.done() {
			r, read.err = layout.Unexpired(read.found[read.ops[0].Key].Value, time.Now())
		}
		report(i, r, read.err)
	}
	return nil
}

func (c *conn) ResultNames(ctx context.Context, prefix, cursor string) ([]string, string, error) {
	if cursor == "" { // A token that may read no key gets an empty list.
		if err := c.mayRead(ctx, c.resultKey("=ping")); err != nil {
			return nil, "", err
		}
	}
	return layout.ResultNames(ctx, prefix, cursor, c.buckets, func(ctx context.Context, bucket string) ([]string, error) {
		return c.keys(ctx, bucket+layout.Plain.Escape(prefix), "")
	})
}

// Forget leaves the result's entry in its bucket, for the sweep.
func (c *conn) Forget(ctx context.Context, cl backend.Claim) (bool, error) {
	o := c.applyIf(urgent(ctx), []backend.Claim{cl}, granted, func(cl *backend.Claim, _ string) []api.KVTxnOp {
		return []api.KVTxnOp{{Verb: api.KVDelete, Key: c.resultKey(layout.Plain.Escape(cl.Name))}}
	})[0]
	return o.found, o.err
}

func (c *conn) sweep(ctx context.Context) time.Duration {
	return layout.Sweep(ctx, time.Now, c.buckets, c.emptyBucket)
}

func (c *conn) buckets(ctx context.Context) ([]string, error) {
	return c.keys(ctx, c.prefix+layout.Expiries+"/", "/")
}

func (c *conn) emptyBucket(ctx context.Context, bucket string) error {
	entries, err := c.keys(ctx, bucket, "")
	for entries := range slices.Chunk(entries, maxOps/2) {
		err = cmp.Or(c.removeEntries(ctx, entries), err)
	}
	return err
}

// removeEntries leaves a result that has been replaced, which has another entry.
func (c *conn) removeEntries(ctx context.Context, entries []string) error {
	parts := make([]*part, len(entries))
	for i, entry := range entries {
		parts[i] = newPart(api.KVTxnOp{Verb: api.KVGet, Key: c.resultKey(path.Base(entry))})
	}
	c.commit(ctx, parts...)
	for i, read := range parts {
		if read.err != nil {
			return read.err
		}
		parts[i] = newPart(api.KVTxnOp{Verb: api.KVDelete, Key: entries[i]})
		if kv := read.found[read.ops[0].Key]; kv != nil && layout.Expired(kv.Value, time.Now()) {
			parts[i].ops = append(parts[i].ops, api.KVTxnOp{Verb: api.KVDeleteCAS, Key: kv.Key, Index: kv.ModifyIndex})
		}
	}
	c.commit(ctx, parts...)
	if i := slices.IndexFunc(parts, func(p *part) bool { return !p.done() }); i >= 0 {
		return cmp.Or(parts[i].err, errors.New("a result changed as it was removed"))
	}
	return nil
}
