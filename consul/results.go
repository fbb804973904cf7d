package consul

import (
	"context"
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
	c.sweeper.Within(min(layout.Due(bucket, time.Now()), time.Minute))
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
	result, expires, err := layout.ParseResult(kv.Value)
	if err != nil || time.Now().After(expires) {
		return nil, false, err
	}
	return result, true, nil
}

// sweep removes the results in the buckets that are due.
func (c *conn) sweep(ctx context.Context) time.Duration {
	buckets, _, err := c.client.KV().Keys(c.prefix+layout.Expiries+"/", "/", consistent(ctx))
	for _, bucket := range buckets {
		if due := layout.Due(path.Base(bucket), time.Now()); due > 0 {
			return min(due, time.Minute)
		}
		var entries []string
		if entries, _, err = c.client.KV().Keys(bucket, "", consistent(ctx)); err != nil {
			break
		}
		for entries := range slices.Chunk(entries, maxOps/2) {
			c.sweepEntries(ctx, entries)
		}
	}
	if err != nil || len(buckets) > 0 {
		return time.Minute
	}
	return 0
}

// sweepEntries leaves a result that has been replaced, which has another entry.
func (c *conn) sweepEntries(ctx context.Context, entries []string) {
	parts := make([]*part, len(entries))
	for i, entry := range entries {
		parts[i] = newPart(api.KVTxnOp{Verb: api.KVGet, Key: c.resultKey(path.Base(entry))})
	}
	c.commit(ctx, parts...)
	for i, read := range parts {
		if parts[i] = nil; read.err != nil {
			continue
		}
		parts[i] = newPart(api.KVTxnOp{Verb: api.KVDelete, Key: entries[i]})
		if kv := read.found[read.ops[0].Key]; kv != nil {
			if _, expires, err := layout.ParseResult(kv.Value); err == nil && time.Now().After(expires) {
				parts[i].ops = append(parts[i].ops, api.KVTxnOp{Verb: api.KVDeleteCAS, Key: kv.Key, Index: kv.ModifyIndex})
			}
		}
	}
	c.commit(ctx, parts...)
}
