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

// writeAllowance is how long the first write of a result is expected to take.
const writeAllowance = 100 * time.Millisecond

// Remember counts keep from the end of the write, but must choose the expiry before
// it. So it allows for the write, and writes again if that took longer.
func (c *conn) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (bool, error) {
	start := time.Now()
	o := c.writeResult(ctx, cl, result, start.Add(writeAllowance+keep), keep)
	if took := time.Since(start); o.found && took > writeAllowance {
		// The result is already stored, so a failure here is not the call's.
		c.writeResult(ctx, cl, result, time.Now().Add(2*took+keep), keep)
	}
	return o.found, o.err
}

func (c *conn) writeResult(ctx context.Context, cl backend.Claim, result []byte, expires time.Time, keep time.Duration) outcome {
	escaped, bucket := layout.Plain.Escape(cl.Name), layout.Bucket(expires, keep)
	c.sweeper.Within(layout.Due(bucket, time.Now()))
	return c.applyIf(urgent(ctx), []backend.Claim{cl}, granted, func(*backend.Claim, string) []api.KVTxnOp {
		return []api.KVTxnOp{
			{Verb: api.KVSet, Key: c.resultKey(escaped), Value: layout.Result(result, expires)},
			{Verb: api.KVSet, Key: c.prefix + layout.Expiries + "/" + bucket + "/" + escaped},
		}
	})[0]
}

func (c *conn) Recall(ctx context.Context, name string) ([]byte, bool, error) {
	c.sweeper.Start()
	key := c.resultKey(layout.Plain.Escape(name))
	read := newPart(api.KVTxnOp{Verb: api.KVGet, Key: key})
	if c.commit(ctx, read); !read.done() {
		return nil, false, read.err
	}
	return layout.Unexpired(read.found[key].Value, time.Now())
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
