package postgres

import (
	"context"
	"crypto/rand"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dial"
	"github.com/anylock/anylock/internal/inbox"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/pace"
	"github.com/anylock/anylock/internal/queue"
)

// stripes is the number of counters in a namespace. It is part of the layout.
const stripes = 16

type conn struct {
	pool      *pgxpool.Pool
	sockets   *dial.Group // nil if the pool is the user's
	namespace string
	timeout   time.Duration
	channel   string
	inbox     *inbox.Inbox
	sweeper   pace.Chore
}

func connect(pool *pgxpool.Pool, sockets *dial.Group, s backend.Settings) *conn {
	c := &conn{pool: pool, sockets: sockets, namespace: s.Namespace, timeout: s.Timeout, channel: "anylock_" + strings.ToLower(rand.Text())}
	c.inbox = inbox.New(c.listen)
	c.sweeper.Do = func(ctx context.Context) time.Duration {
		_, _ = c.column(ctx, with(deleteExpired)) // every statement ignores those rows anyway
		return 12 * time.Second
	}
	return c
}

func (*conn) Info() backend.Info { return backend.Info{Name: "postgres"} }

func (c *conn) column(ctx context.Context, statements ...statement) ([]string, error) {
	return run(ctx, c, func(row pgx.CollectableRow) (string, error) {
		var value []byte
		err := row.Scan(&value)
		return string(value), err
	}, statements...)
}

func (c *conn) Ping(ctx context.Context) error {
	_, _, err := c.Recall(ctx, "")
	return err
}

func each[T, V any](items []T, value func(*T) V) []V {
	values := make([]V, len(items))
	for i := range items {
		values[i] = value(&items[i])
	}
	return values
}

func resources(names []string) [][]byte {
	return each(names, func(s *string) []byte { return []byte(*s) })
}
func ids(claims []backend.Claim) []string {
	return each(claims, func(cl *backend.Claim) string { return cl.ID })
}
func stripeOf(cl *backend.Claim) int32 { return int32(crc32.ChecksumIEEE([]byte(cl.Name)) % stripes) }

func lock(claims []backend.Claim) statement {
	return with(lockCounters, slices.Compact(slices.Sorted(slices.Values(each(claims, stripeOf)))))
}

// queues runs statements that end in selectQueues. It also returns how soon a claim
// could expire.
func (c *conn) queues(ctx context.Context, statements ...statement) (map[string][]backend.Entry, time.Duration, error) {
	type row struct {
		Resource  []byte
		ID        string
		Seq       int64
		Limit     int
		LeftMilli int64
		Record    []byte
	}
	rows, err := run(ctx, c, pgx.RowToStructByPos[row], statements...)
	queues, patience := map[string][]backend.Entry{}, time.Hour
	for _, r := range rows {
		e := backend.Entry{Details: layout.ParseRecord(r.ID, r.Record), Seq: r.Seq}
		e.Limit, patience = max(r.Limit, 1), min(patience, time.Duration(r.LeftMilli+1)*time.Millisecond)
		queues[string(r.Resource)] = append(queues[string(r.Resource)], e)
	}
	for _, entries := range queues {
		queue.Order(entries)
	}
	return queues, patience, err
}

func (c *conn) stand(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing], first ...statement) error {
	mark := c.inbox.Mark()
	queues, patience, err := c.queues(ctx, append(first, with(selectQueues, resources(queue.Names(claims)), false))...)
	if err != nil {
		return err
	}
	for i := range claims {
		entries, id := queues[claims[i].Name], claims[i].ID
		s := queue.Standing(entries, queue.Index(entries, id))
		s.Wait = func(ctx context.Context) (int64, error) { return c.inbox.Wait(ctx, id, mark, patience), nil }
		report(i, s, nil)
	}
	return nil
}

func (c *conn) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	c.sweeper.Start()
	return c.stand(ctx, claims, report, lock(claims), with(insertClaims, c.channel,
		resources(queue.Names(claims)), ids(claims), each(claims, stripeOf),
		each(claims, func(cl *backend.Claim) int32 { return int32(cl.Limit) }),
		each(claims, func(cl *backend.Claim) int64 { return cl.TTL.Microseconds() }),
		each(claims, func(cl *backend.Claim) []byte { return layout.Record(&cl.Details) })))
}

func (c *conn) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return c.stand(ctx, claims, report)
}

func (c *conn) Inspect(ctx context.Context, names []string, report backend.Report[[]backend.Entry]) error {
	queues, _, err := c.queues(ctx, with(selectQueues, resources(names), true))
	for i, name := range names {
		report(i, queues[name], err)
	}
	return nil
}

// Renew may commit after another client has read the claim as expired. Its answer
// then comes too late to count, and the claim is removed.
func (c *conn) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	alive, err := c.column(ctx, with(renewClaims, resources(queue.Names(claims)), ids(claims)))
	slices.Sort(alive)
	for i := range claims {
		_, found := slices.BinarySearch(alive, claims[i].ID)
		report(i, backend.Renewal{Alive: found}, err)
	}
	return nil
}

// Release locks the counters too, so that it misses no claim that is being made.
func (c *conn) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	names := resources(queue.Names(claims))
	found, err := c.column(ctx, lock(claims), with(notifyNext, names, ids(claims)), with(deleteClaims, names, ids(claims)))
	for i := range claims {
		report(i, slices.Contains(found, claims[i].ID), err)
	}
	return nil
}

func (c *conn) Names(ctx context.Context, prefix, cursor string) (names []string, next string, err error) {
	const page = 4096
	if names, err = c.column(ctx, with(selectNames, []byte(cursor), []byte(prefix), page)); len(names) == page {
		next = names[page-1]
	}
	return names, next, err
}

func (c *conn) SetValue(ctx context.Context, cl backend.Claim) (bool, error) {
	changed, err := c.column(ctx, with(updateRecord, []byte(cl.Name), cl.ID, cl.Seq, layout.Record(&cl.Details)))
	return len(changed) > 0, err
}

func (c *conn) Remember(ctx context.Context, cl backend.Claim, result []byte, keep time.Duration) (bool, error) {
	defer c.sweeper.Within(keep + time.Second)
	changed, err := c.column(ctx, with(upsertResult, []byte(cl.Name), cl.ID, cl.Seq, keep.Microseconds(), result))
	return len(changed) > 0, err
}

func (c *conn) Recall(ctx context.Context, name string) ([]byte, bool, error) {
	results, err := c.column(ctx, with(selectResult, []byte(name)))
	if len(results) == 0 {
		return nil, false, err
	}
	return []byte(results[0]), true, nil
}

func (c *conn) Residue(ctx context.Context) ([]string, error) {
	return c.column(ctx, with(selectResidue))
}

func (c *conn) Purge(ctx context.Context) error {
	_, err := c.column(ctx, with(deleteNamespace))
	return err
}

func (c *conn) Close(ctx context.Context) error {
	c.sweeper.Stop()
	stopped := c.inbox.Stop()
	if c.sockets != nil {
		defer context.AfterFunc(ctx, c.sockets.Close)()
		defer c.sockets.Close()
		c.pool.Close()
	}
	select {
	case <-stopped:
	case <-ctx.Done():
	}
	return nil
}
