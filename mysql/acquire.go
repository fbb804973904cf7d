package mysql

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/queue"
)

// stripes is the number of counters in a namespace. It is part of the layout.
const stripes = 8

const insertClaims = "INSERT INTO anylock_claims " +
	"(seq, namespace, resource, claim, max_holders, expires_us, ttl_us, since_us, holds, owner, value) "

// Acquire inserts each claim in the statement that raises its counter, whose row stays
// locked until the commit. So claims on a name become visible in the order of their
// seq. The clock keeps seq rising if a failover or a restore takes a counter back.
func (c *conn) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	c.sweeper.Start()
	c.reserve.add(c.pool, claims)
	var found queues
	var summed map[string][]backend.Claim
	err := c.do(ctx, acquiring, func(s *session) (err error) {
		if err := s.beforeWrite(ctx); err != nil {
			return err
		}
		inserts, first := c.inserts(s.server, claims), ""
		if c.owned() {
			inserts, first = nil, strings.Join(inserts, "; ")+"; "
		}
		for _, insert := range inserts {
			if _, err := s.exec(ctx, insert); err != nil {
				return err
			}
		}
		summed = c.worthSumming(s.server, claims)
		found, err = c.readQueues(ctx, s, first, c.afterInsert(claims, summed))
		return err
	})
	if err != nil {
		return err
	}
	answer := func(i int, s backend.Standing, err error) {
		if s.State == backend.Absent && err == nil { // its row is there, and must not stay
			err = fmt.Errorf("the insert took longer than the TTL of %v", claims[i].TTL)
		}
		report(i, s, err)
	}
	known, unsure := batch.NewPart[backend.Claim](answer), batch.NewPart[backend.Claim](answer)
	for i := range claims {
		cl := &claims[i]
		entries := found.live[cl.Name]
		switch at := queue.Index(entries, cl.ID); {
		case at >= 0 && cl.Behind:
			answer(i, backend.Standing{State: backend.Waiting, Order: entries[at].Seq, Ref: strconv.FormatInt(entries[at].Seq, 10)}, nil)
		case at >= 0 && summed[cl.Name] != nil && !entries[at].Granted:
			c.crowded.Note(cl.Name, struct{}{}, false)
			unsure.Add(i, *cl)
		default:
			c.crowded.Note(cl.Name, struct{}{}, len(entries) >= queue.Long && entries[len(entries)-1].Granted)
			known.Add(i, *cl)
		}
	}
	if err := c.reportStandings(ctx, found, known.Items, known.Report); err != nil || len(unsure.Items) == 0 {
		return err
	}
	return c.Check(ctx, unsure.Items, unsure.Report)
}

// worthSumming returns the claims on each name that lately had many holders and no waiter.
func (c *conn) worthSumming(sv *server, claims []backend.Claim) map[string][]backend.Claim {
	byName := map[string][]backend.Claim{}
	for i := range claims {
		if _, crowded := c.crowded.Get(claims[i].Name); crowded && sv.readCommitted == "" { // that ending does not cover a union
			byName[claims[i].Name] = append(byName[claims[i].Name], claims[i])
		}
	}
	return byName
}

// afterInsert reads the claims' queues whole, unless they are summed or the claim is Behind.
func (c *conn) afterInsert(claims []backend.Claim, summed map[string][]backend.Claim) (r reading) {
	r.rows = c.rowsWhere(claims, func(cl *backend.Claim) string {
		if r.results = r.results || cl.SeeksResult; cl.Behind || summed[cl.Name] != nil {
			return key(cl)
		}
		return "resource = " + literal(cl.Name)
	})
	for name, own := range summed {
		r.sums = append(r.sums, c.sumOf(name, own))
	}
	return r
}

// A stripe is a counter, and the claims that take their seq from it.
type stripe struct {
	counter string // the value in the column claim
	claims  []rankedClaim
}

// A rankedClaim's seq is the first number that its batch draws from the counter, plus its rank.
// Claims on one name thus queue in the batch's order.
type rankedClaim struct {
	*backend.Claim
	rank int
}

// byStripe returns the stripes in the one order in which all clients lock them, and how many
// numbers to draw from each after the first.
func byStripe(claims []backend.Claim) (all []stripe, extra int) {
	all = make([]stripe, stripes)
	ranks, extra := queue.Ranks(claims)
	for i := range claims {
		n := crc32.ChecksumIEEE([]byte(claims[i].Name)) % stripes
		all[n] = stripe{fmt.Sprintf("'%d'", n), append(all[n].claims, rankedClaim{&claims[i], ranks[i]})}
	}
	return slices.DeleteFunc(all, func(s stripe) bool { return s.claims == nil }), extra
}

// inserts returns the statements that queue claims. A claim that an earlier attempt
// inserted keeps its seq.
func (c *conn) inserts(sv *server, claims []backend.Claim) []string {
	all, extra := byStripe(claims)
	if sv.chainsInsertID {
		return []string{c.insertByInsertID(sv, all, extra)}
	}
	return c.insertByJoin(sv, all, extra)
}

// insertByInsertID passes the first number drawn from each counter to the rows after it in LAST_INSERT_ID.
func (c *conn) insertByInsertID(sv *server, all []stripe, extra int) string {
	var rows []string
	clock := now + " * " + sv.writeGuard
	for _, s := range all {
		rows = append(rows, fmt.Sprintf("(LAST_INSERT_ID(%s) + %d, %s)", clock, extra, c.counterColumns(s)))
		for _, cl := range s.claims {
			rows = append(rows, fmt.Sprintf("(LAST_INSERT_ID() + %d, %s)", cl.rank, c.claimColumns(cl.Claim)))
		}
		clock = now // one guard is enough
	}
	return insertClaims + "VALUES " + strings.Join(rows, ", ") +
		" ON DUPLICATE KEY UPDATE seq = IF(resource = " + empty + ", LAST_INSERT_ID(GREATEST(seq + 1, " + now + ")) + " + strconv.Itoa(extra) + ", seq)"
}

// insertByJoin makes the counters that are missing, and then joins each new row with its
// counter. That takes the server longer.
func (c *conn) insertByJoin(sv *server, all []stripe, extra int) []string {
	counters := list(all, ", ", func(s *stripe) string { return "(" + sv.writeGuard + ", " + c.counterColumns(*s) + ")" })
	var rows []string
	for _, s := range all {
		rows = append(rows, "SELECT "+s.counter+", 0, "+c.counterColumns(s))
		for _, cl := range s.claims {
			rows = append(rows, fmt.Sprintf("SELECT %s, %d, %s", s.counter, cl.rank, c.claimColumns(cl.Claim)))
		}
	}
	// A first SELECT that has no rows names the columns.
	const header = "SELECT '0' stripe, 0 rnk, x'' ns, x'' res, x'' id, 0 lim, 0 expiry, 0 ttl, 0 since, 0 held, x'' own, x'' val FROM DUAL WHERE FALSE UNION ALL "
	return []string{
		insertClaims + "VALUES " + counters + " ON DUPLICATE KEY UPDATE seq = seq",
		insertClaims + "SELECT GREATEST(counter.seq + 1, " + now + ") + rnk, ns, res, id, lim, expiry, ttl, since, held, own, val " +
			"FROM (" + header + strings.Join(rows, " UNION ALL ") + ") fresh STRAIGHT_JOIN anylock_claims counter " +
			"ON counter.namespace = " + c.namespace + " AND counter.resource = " + empty + " AND counter.claim = stripe " +
			"WHERE " + sv.writeGuard + " FOR UPDATE ON DUPLICATE KEY UPDATE " +
			"seq = IF(anylock_claims.resource = " + empty + ", GREATEST(anylock_claims.seq + 1, " + now + ") + " + strconv.Itoa(extra) + ", anylock_claims.seq)",
	}
}

func (c *conn) counterColumns(s stripe) string {
	return fmt.Sprintf("%s, %s, %s, 0, 0, 0, 0, 0, %[2]s, %[2]s", c.namespace, empty, s.counter)
}

func (c *conn) claimColumns(cl *backend.Claim) string {
	return fmt.Sprintf("%s, %s, %s, %d, %s + %[6]d, %[6]d, %d, %d, %s, %s", c.namespace, literal(cl.Name), literal(cl.ID),
		cl.Limit, now, cl.TTL.Microseconds(), cl.Since.UnixMicro(), cl.Holds, literal(cl.Owner), literal(cl.Value))
}
