package etcd

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/semaphore"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/sessions"
)

// A claim is a key under <namespace>/<name>/, on a lease that it shares. The queue is
// in order of create revision, which is also a claim's Seq and its Ref.
type conn struct {
	client  *clientv3.Client
	login   *login // nil if the client is the user's
	prefix  string
	pool    *sessions.Pool
	keeps   keeps
	watches watches
	hedges  *semaphore.Weighted

	lastTerm atomic.Uint64 // of the cluster, as last read
}

func connect(client *clientv3.Client, l *login, s backend.Settings) *conn {
	c := &conn{client: client, login: l, prefix: layout.Prefix(s.Namespace, "/"), hedges: semaphore.NewWeighted(maxHedges)}
	c.pool, c.watches.byPrefix = sessions.NewPool(c), map[string]*watch{}
	c.watches.ctx, c.watches.stop = context.WithCancel(context.Background())
	return c
}

func (c *conn) dir(name string) string       { return c.prefix + layout.Plain.Escape(name) + "/" }
func (c *conn) key(cl *backend.Claim) string { return c.dir(cl.Name) + c.pool.KeyOf(cl) }

func (*conn) Info() backend.Info { return backend.Info{Name: "etcd", Sessions: true} }

func (*conn) Classify(err error) error {
	if matches(err, rpctypes.ErrAuthFailed, rpctypes.ErrPermissionDenied, rpctypes.ErrUserEmpty) {
		return backend.ErrDenied
	}
	return backend.ErrUnavailable
}

// txn runs ops in one transaction. A member that has no leader refuses it at once.
func (c *conn) txn(ctx context.Context, conditions []clientv3.Cmp, ops ...clientv3.Op) (*clientv3.TxnResponse, error) {
	return c.client.Txn(clientv3.WithRequireLeader(ctx)).If(conditions...).Then(ops...).Commit()
}

// nested runs transactions as one, and returns their outcomes and its revision.
func (c *conn) nested(ctx context.Context, txns []clientv3.Op) (outcomes []*pb.TxnResponse, revision int64, err error) {
	if len(txns) == 1 { // which the server does faster by itself
		resp, err := c.client.Do(clientv3.WithRequireLeader(ctx), txns[0])
		if err != nil {
			return nil, 0, err
		}
		return append(outcomes, (*pb.TxnResponse)(resp.Txn())), resp.Txn().Header.Revision, nil
	}
	resp, err := c.txn(ctx, nil, txns...)
	if err != nil {
		return nil, 0, err
	}
	for _, r := range resp.Responses {
		outcomes = append(outcomes, r.GetResponseTxn())
	}
	return outcomes, resp.Header.Revision, nil
}

func (c *conn) read(ctx context.Context, key string, opts ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	return c.client.Get(clientv3.WithRequireLeader(ctx), key, opts...)
}

func (c *conn) pingKey() string { return c.prefix + "=ping" }

func (c *conn) Ping(ctx context.Context) error {
	_, err := hedged(ctx, c, func(ctx context.Context) (struct{}, error) { return struct{}{}, c.ping(ctx) })
	return err
}

// ping does not wait for a connection, as the client's own calls do until they time
// out and lose the cause.
func (c *conn) ping(ctx context.Context) (err error) {
	if c.login == nil {
		_, err = c.read(ctx, c.pingKey())
	} else {
		_, err = pb.NewKVClient(c.client.ActiveConnection()).Range(ctx, &pb.RangeRequest{Key: []byte(c.pingKey())})
	}
	return err
}

func (c *conn) Names(ctx context.Context, prefix, cursor string) (names []string, next string, err error) {
	first := c.prefix + layout.Plain.Escape(prefix)
	resp, err := c.read(ctx, max(first, cursor, "\x00"),
		clientv3.WithRange(clientv3.GetPrefixRangeEnd(first)), clientv3.WithKeysOnly(), clientv3.WithLimit(4096))
	if err != nil {
		return nil, "", err
	}
	for _, kv := range resp.Kvs {
		escaped, _, claim := strings.Cut(string(kv.Key[len(c.prefix):]), "/")
		if name, ok := layout.Plain.Unescape(escaped); ok && claim {
			names = append(names, name)
		}
	}
	if resp.More {
		next = string(resp.Kvs[len(resp.Kvs)-1].Key) + "\x00"
	}
	return names, next, nil
}

// ifHeld makes a write if the claim is still there.
func (c *conn) ifHeld(ctx context.Context, cl *backend.Claim, write clientv3.Op) (bool, error) {
	resp, err := c.txn(ctx, madeAt(c.key(cl), cl.Seq), write)
	return err == nil && resp.Succeeded, err
}

func (c *conn) SetValue(ctx context.Context, cl backend.Claim) (bool, error) {
	return c.ifHeld(ctx, &cl, clientv3.OpPut(c.key(&cl), string(layout.Entry(&cl.Details)), clientv3.WithIgnoreLease()))
}

func (c *conn) Residue(ctx context.Context) (keys []string, err error) {
	resp, err := c.read(ctx, c.prefix, clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err != nil {
		return nil, err
	}
	for _, kv := range resp.Kvs {
		keys = append(keys, string(kv.Key))
	}
	return keys, nil
}

func (c *conn) Purge(ctx context.Context) error {
	_, err := c.txn(ctx, nil, clientv3.OpDelete(c.prefix, clientv3.WithPrefix()))
	return err
}

func (c *conn) Close(ctx context.Context) error {
	c.watches.stop()
	err := c.pool.Close(ctx)
	if c.login != nil {
		err = errors.Join(err, c.client.Close())
	}
	return err
}
