package postgres

import (
	"context"
	"crypto/rand"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/background"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/inbox"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/pace"
	"github.com/anylock/anylock/internal/queue"
)

// stripes is the number of counters in a namespace. It is part of the layout.
const stripes = 16

type conn struct {
	pools     *pools
	namespace string
	timeout   time.Duration
	channel   string
	inbox     *inbox.Inbox
	sweeper   background.Task

	tablesChecked atomic.Bool
	foundReadOnly atomic.Pointer[time.Time] // when a new connection was last found to be read-only
}

// connect takes over config. users is nil unless the user gave a pool.
func connect(config *pgxpool.Config, users *pgxpool.Pool, s backend.Settings) (backend.Conn, error) {
	pools, err := newPools(config, users, s.Timeout)
	if err != nil {
		return nil, err
	}
	c := &conn{pools: pools, namespace: s.Namespace, timeout: s.Timeout, channel: "anylock_" + strings.ToLower(rand.Text())}
	c.foundReadOnly.Store(&time.Time{})
	c.inbox = inbox.New(c.listen)
	c.sweeper.Do = c.sweep
	return c, nil
}

// sweep removes expired rows. It need not succeed, since every statement ignores them.
func (c *conn) sweep(ctx context.Context) (again time.Duration) {
	const page = 4096
	if deleted, err := run(ctx, c, newRequest(ordinary, with(deleteExpired, page)), pgx.RowTo[int]); err == nil && deleted[0] == page {
		return time.Millisecond
	}
	return 12 * time.Second
}

func (*conn) Info() backend.Info { return backend.Info{Name: "postgres", OrdersClaims: true} }

func (c *conn) column(ctx context.Context, r *request) ([]string, error) {
	return run(ctx, c, r, func(row pgx.CollectableRow) (string, error) {
		var value []byte
		err := row.Scan(&value)
		return string(value), err
	})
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

// queuesOf has each of the claims' names once.
func queuesOf(claims []backend.Claim) [][]byte {
	return resources(slices.Compact(slices.Sorted(slices.Values(queue.Names(claims)))))
}

func ids(claims []backend.Claim) []string {
	return each(claims, func(cl *backend.Claim) string { return cl.ID })
}
func stripeOf(cl *backend.Claim) int32 { return int32(crc32.ChecksumIEEE([]byte(cl.Name)) % stripes) }

// lock locks the claims' counters, and draws 1 + extra numbers from each.
func lock(claims []backend.Claim, extra int) statement {
	return with(lockCounters, slices.Compact(slices.Sorted(slices.Values(each(claims, stripeOf)))), extra)
}

// queryAfterInsert returns the cheapest statement that says enough about new claims.
func queryAfterInsert(claims []backend.Claim) string {
	switch {
	case !slices.ContainsFunc(claims, func(cl backend.Claim) bool { return !cl.Behind }):
		return selectSeqs
	case slices.ContainsFunc(claims, func(cl backend.Claim) bool { return cl.SeeksResult }):
		return selectStandingsAndResults
	}
	return selectStandings
}

// standings runs the first statements, and then a query that finds where each claim stands.
func (c *conn) standings(ctx context.Context, claims []backend.Claim, query string, first ...statement) ([]backend.Standing, error) {
	type row struct {
		ID        string
		Seq       int64
		Granted   bool
		LeftMilli int64 // until a claim ahead could expire
		NoResult  bool
	}
	mark := c.inbox.Mark()
	r := newRequest(ordinary, append(first, with(query, queuesOf(claims), ids(claims), queue.Last(claims)))...)
	rows, err := run(ctx, c, r, pgx.RowToStructByPos[row])
	if err != nil {
		return nil, err
	}
	return each(claims, func(cl *backend.Claim) backend.Standing {
		i := slices.IndexFunc(rows, func(r row) bool { return r.ID == cl.ID })
		if i < 0 {
			return backend.Standing{State: backend.Absent}
		}
		found := rows[i]
		if found.Granted {
			return backend.Standing{State: backend.Granted, Seq: found.Seq, NoResult: found.NoResult}
		}
		s := backend.Standing{State: backend.Waiting, Order: found.Seq, Ref: strconv.FormatInt(found.Seq, 10)}
		if query != selectSeqs {
			s.Wait = func(ctx context.Context) (int64, error) {
				return c.inbox.Wait(ctx, found.ID, mark, time.Duration(found.LeftMilli+1)*time.Millisecond), nil
			}
		}
		return s
	}), nil
}

func (c *conn) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	if !c.tablesChecked.Load() {
		if err := c.Ping(ctx); err != nil {
			return err
		}
	}
	defer c.sweeper.Start() // afterwards, so that it can use the same connection
	ranks, highest := queue.Ranks(claims)
	standings, err := c.standings(ctx, claims, queryAfterInsert(claims), lock(claims, highest), with(insertClaims, c.channel,
		resources(queue.Names(claims)), ids(claims), each(claims, stripeOf),
		each(claims, func(cl *backend.Claim) int32 { return int32(cl.Limit) }),
		each(claims, func(cl *backend.Claim) int64 { return cl.TTL.Microseconds() }),
		each(claims, func(cl *backend.Claim) []byte { return layout.Record(&cl.Details) }),
		each(ranks, func(rank *int) int32 { return int32(highest - *rank) })))
	for i, s := range standings {
		report(i, s, nil)
	}
	return err
}

// Check confirms a grant by renewing the claim. A primary that has been cut off and replaced
// still answers reads, and shows its holders expire, but with a synchronous standby it
// cannot commit.
func (c *conn) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	standings, err := c.standings(ctx, claims, selectStandings)
	granted := batch.NewPart[backend.Claim](report)
	for i, s := range standings {
		if s.State != backend.Granted {
			report(i, s, nil)
			continue
		}
		cl := claims[i]
		cl.Seq = s.Seq
		granted.Add(i, cl)
	}
	if len(granted.Items) == 0 {
		return err
	}
	sent := time.Now()
	return c.Renew(ctx, granted.Items, func(j int, r backend.Renewal, err error) {
		s := backend.Standing{State: backend.Absent}
		if r.Alive {
			s = backend.Standing{State: backend.Granted, Seq: granted.Items[j].Seq, From: sent}
		}
		granted.Report(j, s, err)
	})
}

func (c *conn) Inspect(ctx context.Context, names []string, report backend.Report[[]backend.Entry]) error {
	type row struct {
		Resource []byte
		ID       string
		Seq      int64
		Limit    int
		Record   []byte
	}
	rows, err := run(ctx, c, staleRead(with(selectQueues, resources(names))), pgx.RowToStructByPos[row])
	if err != nil {
		return err
	}
	queues := map[string][]backend.Entry{}
	for _, r := range rows {
		e := backend.Entry{Details: layout.ParseRecord(r.ID, r.Record), Seq: r.Seq}
		e.Limit = max(r.Limit, 1)
		queues[string(r.Resource)] = append(queues[string(r.Resource)], e)
	}
	for i, name := range names {
		report(i, queue.Order(queues[name]), nil)
	}
	return nil
}

// Renew may commit after another client has read the claim as expired. That is safe, because the
// claim had then outlived its validity: its own client ignores the late answer, and removes it.
func (c *conn) Renew(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Renewal]) error {
	type row struct {
		ID     string
		Locked bool
	}
	for tries := 1; ; tries++ {
		rows, err := run(ctx, c, newRequest(renewal, with(renewClaims, queuesOf(claims), ids(claims),
			each(claims, func(cl *backend.Claim) int64 { return cl.Seq }))), pgx.RowToStructByPos[row])
		if err != nil {
			return err
		}
		missed := map[string]row{}
		for _, r := range rows {
			missed[r.ID] = r
		}
		locked := batch.NewPart[backend.Claim](report)
		for i := range claims {
			if r, found := missed[claims[i].ID]; r.Locked {
				locked.Add(i, claims[i])
			} else {
				report(i, backend.Renewal{Alive: !found}, nil)
			}
		}
		if claims, report = locked.Items, locked.Report; len(claims) == 0 {
			return nil
		} else if tries > maxRetries {
			return errRowLocked
		}
		pace.Sleep(ctx, pace.Backoff(tries), nil)
	}
}

func (c *conn) Release(ctx context.Context, claims []backend.Claim, report backend.Report[bool]) error {
	return c.remove(ctx, claims, with(deleteClaims, queuesOf(claims), ids(claims)), report)
}

// remove runs a statement that deletes all of the claims, and reports which it returned. It locks
// the counters too, so that it misses no claim that is being made.
func (c *conn) remove(ctx context.Context, claims []backend.Claim, deletion statement, report backend.Report[bool]) error {
	notify, names := notifyNext, queuesOf(claims)
	if len(names) == 1 && claims[0].Behind {
		notify = notifyFront
	}
	r := newRequest(finishing, lock(claims, 0), with(notify, names, ids(claims)), deletion)
	found, err := c.column(ctx, r)
	if err != nil {
		return err
	}
	for i := range claims {
		if slices.Contains(found, claims[i].ID) {
			report(i, true, nil)
		} else {
			// If an interrupted try removed the claim, it must not pass for one that was lost.
			report(i, false, r.interrupted)
		}
	}
	return nil
}

func (c *conn) Names(ctx context.Context, prefix, cursor string) ([]string, string, error) {
	return c.names(ctx, selectNames, prefix, cursor)
}

func (c *conn) names(ctx context.Context, query, prefix, cursor string) (names []string, next string, err error) {
	const page = 4096
	if names, err = c.column(ctx, staleRead(with(query, []byte(cursor), []byte(prefix), page, backend.MaxName))); len(names) == page {
		next = names[page-1]
	}
	return names, next, err
}

func (c *conn) SetValue(ctx context.Context, cl backend.Claim) (bool, error) {
	changed, err := c.column(ctx, newRequest(finishing,
		with(updateRecord, [][]byte{[]byte(cl.Name)}, cl.ID, cl.Seq, layout.Record(&cl.Details))))
	return len(changed) > 0, err
}

func (c *conn) Residue(ctx context.Context) ([]string, error) {
	return c.column(ctx, newRequest(ordinary, with(selectResidue)))
}

func (c *conn) Purge(ctx context.Context) error {
	_, err := c.column(ctx, newRequest(ordinary, with(deleteNamespace)))
	return err
}

func (c *conn) Close(ctx context.Context) error {
	c.sweeper.Stop()
	stopped := c.inbox.Stop()
	c.pools.close(ctx)
	select {
	case <-stopped:
	case <-ctx.Done():
	}
	return nil
}
