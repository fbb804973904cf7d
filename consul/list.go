package consul

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/layout"
)

// A transaction takes any key as it is. Listing keys without their values, and blocking,
// need the key in a URL. There Consul reads "//" and "./" as a path would, and some
// releases refuse ":" and "..". For such a namespace, transactions do the listing and
// waiters poll.

func survivesURL(prefix string) bool {
	url := "/v1/kv/" + prefix + "key"
	return path.Clean(url) == url
}

func (c *conn) noteRefusedURL(err error) {
	if hasStatus(err, http.StatusBadRequest) && strings.ContainsAny(c.prefix, ":.") {
		c.noURLs.Store(true)
	}
}

func (c *conn) Names(ctx context.Context, prefix, _ string) (names []string, next string, err error) {
	keys, err := c.keys(ctx, c.main(prefix), "/")
	if err == nil && len(keys) == 0 { // A token that may read no key gets an empty list too.
		err = c.mayRead(ctx, c.main(prefix)+"=ping")
	}
	for _, key := range keys {
		if name, ok := layout.Plain.Unescape(strings.TrimSuffix(strings.TrimPrefix(key, c.prefix), "/")); ok {
			names = append(names, name)
		}
	}
	return slices.Compact(names), "", err
}

// keys lists the keys that start with prefix, in order. If separator is not empty, each
// is cut after the first one that follows prefix.
func (c *conn) keys(ctx context.Context, prefix, separator string) ([]string, error) {
	if !c.noURLs.Load() {
		done, err := c.takeTurn(ctx)
		if err != nil {
			return nil, err
		}
		keys, meta, err := c.client.KV().Keys(prefix, separator, consistent(ctx))
		done()
		if err == nil && meta.ResultsFilteredByACLs {
			return nil, fmt.Errorf("%w: the token may not read all keys that start with %q", backend.ErrDenied, prefix)
		}
		if c.noteRefusedURL(err); !c.noURLs.Load() {
			return keys, err
		}
	}
	return c.keysByTransaction(ctx, prefix, separator)
}

// nameStarts are the ways in which an escaped name can start.
var nameStarts = func() (starts []string) {
	for b := range 256 {
		escaped := layout.Plain.Escape(string([]byte{byte(b)}))
		starts = append(starts, escaped[:min(len(escaped), 2)])
	}
	slices.Sort(starts)
	return slices.Compact(starts)
}()

func (c *conn) keysByTransaction(ctx context.Context, prefix, separator string) (keys []string, err error) {
	starts := []string{""}
	if prefix == c.prefix && separator != "" {
		starts = nameStarts // a transaction also reads values, and results can be large
	}
	reads := make([]*part, len(starts))
	for i, start := range starts {
		reads[i] = newPart(api.KVTxnOp{Verb: api.KVGetTree, Key: prefix + start})
	}
	c.commit(ctx, reads...)
	for _, read := range reads {
		if read.err != nil {
			return nil, read.err
		}
		for key := range read.found {
			if !strings.HasPrefix(key, read.ops[0].Key) {
				continue
			}
			if first, _, cut := strings.Cut(key[len(prefix):], separator); cut && separator != "" {
				key = prefix + first + separator
			}
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys), nil
}
