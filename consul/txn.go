package consul

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/sessions"
)

// maxOps is the most operations that every release of Consul takes at once.
const maxOps = 64

// A part is operations that stand or fall together, and their outcome.
type part struct {
	ops []api.KVTxnOp

	refused bool // a condition did not hold, and nothing was done
	err     error
	found   map[string]*api.KVPair // by key; shared with other parts
	trees   map[string][]*api.KVPair
}

func newPart(ops ...api.KVTxnOp) *part { return &part{ops: ops} }

func (p *part) done() bool { return p.err == nil && !p.refused }

// readCheck is a part that only shows whether the token may read a key: its error is
// nil if so. Consul hides a key from a read, but fails a check of it with an error.
func readCheck(key string) *part { return newPart(api.KVTxnOp{Verb: api.KVCheckIndex, Key: key}) }

func (c *conn) mayRead(ctx context.Context, key string) error {
	check := readCheck(key)
	c.commit(ctx, check)
	return check.err
}

func consistent(ctx context.Context) *api.QueryOptions {
	return (&api.QueryOptions{RequireConsistent: true}).WithContext(ctx)
}

// commit runs parts, which may be nil, in as few transactions as hold them.
func (c *conn) commit(ctx context.Context, parts ...*part) {
	var running errgroup.Group
	running.SetLimit(4)
	var txn []*part
	size := 0
	for _, p := range parts {
		if p == nil {
			continue
		}
		if size+len(p.ops) > maxOps {
			full := txn
			running.Go(func() error {
				c.commitOne(ctx, full)
				return nil
			})
			txn, size = nil, 0
		}
		txn, size = append(txn, p), size+len(p.ops)
	}
	c.commitOne(ctx, txn)
	_ = running.Wait() // the parts have the errors
}

// commitOne leaves out the parts that make a transaction fail, until it succeeds.
func (c *conn) commitOne(ctx context.Context, parts []*part) {
	for len(parts) > 0 {
		var ops api.TxnOps
		var owners []*part
		for _, p := range parts {
			for i := range p.ops {
				ops, owners = append(ops, &api.TxnOp{KV: &p.ops[i]}), append(owners, p)
			}
		}
		ok, resp, err := c.send(ctx, ops)
		if err == nil && !ok && !blame(resp.Errors, owners) {
			err = errors.New("a transaction failed, and did not say where")
		}
		if err != nil && tooLarge(err) && len(parts) > 1 { // for an agent with a lowered limit
			c.commitOne(ctx, parts[:len(parts)/2])
			parts = parts[len(parts)/2:]
			continue
		}
		if err != nil {
			for _, p := range parts {
				p.err = err
			}
			return
		}
		if ok {
			share(resp.Results, parts)
			return
		}
		parts = slices.DeleteFunc(slices.Clone(parts), func(p *part) bool { return !p.done() })
	}
}

func (c *conn) send(ctx context.Context, ops api.TxnOps) (ok bool, resp *api.TxnResponse, err error) {
	done, err := c.takeTurn(ctx)
	if err != nil {
		return false, nil, err
	}
	defer done()
	ok, resp, _, err = c.client.Txn().Txn(ops, consistent(ctx))
	return ok, resp, err
}

// blame marks the parts whose operations failed, and says whether it found any.
func blame(errs api.TxnErrors, owners []*part) (blamed bool) {
	for _, e := range errs {
		if e.OpIndex < 0 || e.OpIndex >= len(owners) {
			continue
		}
		switch p := owners[e.OpIndex]; {
		case strings.Contains(e.What, "Permission denied"):
			p.err = fmt.Errorf("%w: %s", backend.ErrDenied, e.What)
		case strings.Contains(e.What, "invalid session"):
			p.err = sessions.ErrGone
		default:
			p.refused = true
		}
		blamed = true
	}
	return blamed
}

// share gives the parts a transaction's results by key. Consul gives any number of results for
// an operation, so they cannot be matched by position.
func share(results api.TxnResults, parts []*part) {
	found, trees := make(map[string]*api.KVPair, len(results)), map[string][]*api.KVPair{}
	for _, r := range results {
		if r.KV != nil {
			found[r.KV.Key] = r.KV // the last is that of a read, which has the value
		}
	}
	for key, kv := range found {
		dir := key[:strings.LastIndexByte(key, '/')+1]
		trees[dir] = append(trees[dir], kv)
	}
	for _, p := range parts {
		p.found, p.trees = found, trees
		// Reading a missing key fails the transaction. So a key that was read and is not
		// among the results is one that Consul has hidden from the token.
		for _, op := range p.ops {
			if op.Verb == api.KVGet && found[op.Key] == nil {
				p.err = fmt.Errorf("%w: the token may not read the key %q", backend.ErrDenied, op.Key)
			}
		}
	}
}
