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
	"github.com/anylock/anylock/internal/layout"
)

// Consul has no clock to ask, and no TTL beyond a day, so results expire by the
// clients' clocks.

func (c *conn) resultKey(escaped string) string { return c.prefix + layout.Results + "/" + escaped }

func (c *conn) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (bool, error) {
	escaped, expires := layout.Plain.Escape(cl.Name), time.Now().Add(keep)
	bucket := layout.Bucket(expires, keep)
	c.sweeper.Within(layout.Due(bucket, time.Now()))
	return c.whileThere(ctx, []backend.Claim{cl}, func(*backend.Claim, string) []api.KVTxnOp {
		return []api.KVTxnOp{
			{Verb: api.KVSet, Key: c.resultKey(escaped), Value: layout.Result(result, expires)},
			{Verb: api.KVSet, Key: c.prefix + layout.Expiries + "/" + bucket + "/" + escaped},
		}
	})[0].outcome()
}

func (c *conn) Recall(ctx context.Context, name string) ([]byte, bool, error) {
	c.sweeper.Start()
	kv, _, err := c.client.KV().Get(c.resultKey(layout.Plain.Escape(name)), consistent(ctx))
	if err != nil || kv == nil {
		return nil, false, err
	}
	return layout.Unexpired(kv.Value, time.Now())
}

func (c *conn) sweep(ctx context.Context) time.Duration {
	return layout.Sweep(ctx, time.Now, c.buckets, c.emptyBucket)
}

func (c *conn) buckets(ctx context.Context) ([]string, error) {
	buckets, _, err := c.client.KV().Keys(c.prefix+layout.Expiries+"/", "/", consistent(ctx))
	return buckets, err
}

func (c *conn) emptyBucket(ctx context.Context, bucket string) error {
	entries, _, err := c.client.KV().Keys(bucket, "", consistent(ctx))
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
