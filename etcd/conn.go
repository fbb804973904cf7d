package etcd

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/semaphore"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/queue"
	"github.com/anylock/anylock/internal/sessions"
)

// A claim is a key under <namespace>/<name>/, on a lease that it shares. The queue is
// in order of create revision, which is also a claim's Seq and its Ref, and then of ID.
type conn struct {
	client  *clientv3.Client
	login   *login // nil if the client is the user's
	prefix  string
	pool    *sessions.Pool
	watches watches
	hedges  *semaphore.Weighted

	resultLeases resultLeases
	crowds       queue.Recent[crowd]
	waiting      sync.Map // has the IDs of the claims that are queued and have not been granted
	retiredKeys  sync.Map // gives the ID of the last claim that may use a key

	maxOps     atomic.Int64  // in one transaction, as far as is known
	lastTerm   atomic.Uint64 // of the cluster, as last read
	commonTerm atomic.Uint64 // one that every member has been seen to reach
}

func connect(client *clientv3.Client, l *login, s backend.Settings) *conn {
	c := &conn{client: client, login: l, prefix: layout.Prefix(s.Namespace, "/"), hedges: semaphore.NewWeighted(maxHedges)}
	c.pool, c.watches.byPrefix = sessions.NewPool(c), map[string]*watch{}
	c.watches.ctx, c.watches.stop = context.WithCancel(context.Background())
	c.maxOps.Store(backend.MaxBatch)
	return c
}

func (c *conn) dir(name string) string { return c.prefix + layout.Plain.Escape(name) + "/" }

func (c *conn) key(cl *backend.Claim) string {
	dir := c.dir(cl.Name)
	key := dir + c.pool.KeyOf(cl)
	if lastUser, retired := c.retiredKeys.Load(key); retired && lastUser != cl.ID {
		return dir + cl.ID
	}
	return key
}

func (*conn) Info() backend.Info {
	return backend.Info{Name: "etcd", Sessions: true, GroupsSharers: true}
}

func (*conn) Classify(err error) error {
	if matches(err, rpctypes.ErrAuthFailed, rpctypes.ErrPermissionDenied, rpctypes.ErrUserEmpty) {
		return backend.ErrDenied
	}
	if matches(err, rpctypes.ErrTooManyOps, rpctypes.ErrRequestTooLarge) || isOverGRPCLimit(err) { // even one operation is over the server's limit
		return backend.ErrInvalid
	}
	return backend.ErrUnavailable
}

// txn runs ops in one transaction. A member that has no leader refuses it at once.
func (c *conn) txn(ctx context.Context, conditions []clientv3.Cmp, ops ...clientv3.Op) (*clientv3.TxnResponse, error) {
	return c.client.Txn(clientv3.WithRequireLeader(ctx)).If(conditions...).Then(ops...).Commit()
}

func (c *conn) read(ctx context.Context, key string, opts ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	return c.client.Get(clientv3.WithRequireLeader(ctx), key, opts...)
}

func (c *conn) pingKey() string { return c.prefix + "=ping" }

func (c *conn) Ping(ctx context.Context) error {
	_, err := hedged(ctx, c, func(ctx context.Context) (struct{}, error) { return struct{}{}, c.ping(ctx) })
	return err
}

// ping uses gRPC directly if the driver made the client. The client's own calls wait for a
// connection until they time out, and their error then does not say why there was none.
func (c *conn) ping(ctx context.Context) (err error) {
	if c.login == nil {
		_, err = c.read(ctx, c.pingKey())
	} else {
		_, err = pb.NewKVClient(c.client.ActiveConnection()).Range(ctx, &pb.RangeRequest{Key: []byte(c.pingKey())})
	}
	return err
}

func (c *conn) Names(ctx context.Context, prefix, cursor string) (names []string, next string, err error) {
	keys, next, err := c.keysUnder(ctx, c.prefix, prefix, cursor)
	for _, key := range keys {
		escaped, _, claim := strings.Cut(key, "/")
		if name, ok := layout.Plain.Unescape(escaped); ok && claim {
			names = append(names, name)
		}
	}
	return names, next, err
}

// keysUnder returns a page of the keys that start with dir and an escaped prefix, without dir.
func (c *conn) keysUnder(ctx context.Context, dir, prefix, cursor string) (keys []string, next string, err error) {
	first := dir + layout.Plain.Escape(prefix)
	resp, err := c.read(ctx, max(first, cursor, "\x00"),
		clientv3.WithRange(clientv3.GetPrefixRangeEnd(first)), clientv3.WithKeysOnly(), clientv3.WithLimit(4096))
	if err != nil {
		return nil, "", err
	}
	for _, kv := range resp.Kvs {
		keys = append(keys, string(kv.Key[len(dir):]))
	}
	if resp.More {
		next = dir + keys[len(keys)-1] + "\x00"
		if results := c.resultKey(""); dir == c.prefix && strings.HasPrefix(next, results) { // They may be millions, and none is a claim.
			next = clientv3.GetPrefixRangeEnd(results)
		}
	}
	return keys, next, nil
}

// wasGranted says whether a claim has been granted with its Seq. A new key always queues
// behind the older ones, so such a claim keeps its grant for as long as its key exists.
func (c *conn) wasGranted(cl *backend.Claim) bool {
	_, waits := c.waiting.Load(cl.ID)
	return !waits && cl.Seq > 0 && cl.Seq == revisionOf(cl)
}

func (c *conn) SetValue(ctx context.Context, cl backend.Claim) (bool, error) {
	if !c.wasGranted(&cl) {
		return false, nil
	}
	key := c.key(&cl)
	resp, err := c.txn(ctx, createdAt(key, cl.Seq), clientv3.OpPut(key, string(layout.Entry(&cl.Details)), clientv3.WithIgnoreLease()))
	return err == nil && resp.Succeeded, err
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
	return errors.Join(c.pool.Close(ctx), c.Disconnect(ctx))
}

// Disconnect revokes no lease. Only Renew and Acquire keep a lease alive, so each then expires,
// even on a user's client that stays open.
func (c *conn) Disconnect(context.Context) error {
	if c.watches.stop(); c.login == nil {
		return nil
	}
	return c.client.Close()
}
