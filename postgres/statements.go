package postgres

// In each statement $1 is the namespace.
//
// Another client's claim has expired only if it had by now(), the start of the
// transaction, which is earlier than every snapshot that the transaction reads. By a
// later clock, a snapshot that misses a renewal would show a valid holder as expired.

// begin starts every request, and says whether the server is read-only. Its settings
// end with the transaction.
//
// Each statement must see what was committed while the one before it waited for a
// counter, so the level is read committed. The timeout $2 ends a statement that its
// client has given up. A grant must survive a crash, so its commit waits for the disk.
const begin = `
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SELECT current_setting('transaction_read_only'), set_config('statement_timeout', $2, true), set_config('bytea_output', 'hex', true),
       CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END`

// lockCounters raises the counters of the stripes $2, in order, by at least 1 + $3. Their rows
// stay locked until the commit, and the statements that follow see all earlier commits. The
// clock keeps seq rising if a failover or a restore takes a counter back.
//
// The server sends a long reply before it commits, and waits if the client does not
// read it. So what follows must return at most a short row for each claim of the batch.
const lockCounters = `
INSERT INTO anylock_counters AS c
SELECT $1::text, stripe, (extract(epoch FROM clock_timestamp()) * 1000000)::bigint + $3::int FROM unnest($2::int[]) AS stripe
ON CONFLICT (namespace, stripe) DO UPDATE SET seq = greatest(c.seq + 1 + $3::int, excluded.seq)`

// insertClaims numbers each claim so far below its counter as $9 says. It leaves a claim in its
// place if the request is a repeat.
const insertClaims = `
INSERT INTO anylock_claims
SELECT $1::text, n.resource, n.claim, (SELECT seq FROM anylock_counters WHERE namespace = $1 AND stripe = n.stripe) - n.below,
       n.max_holders, clock_timestamp() + n.ttl * interval '1 us', n.ttl * interval '1 us', $2::text, n.record
FROM unnest($3::bytea[], $4::text[], $5::int[], $6::int[], $7::bigint[], $8::bytea[], $9::int[])
  AS n (resource, claim, stripe, max_holders, ttl, record, below)
ON CONFLICT DO NOTHING`

const (
	// live matches the claims on the resources $2 that have not expired.
	live = `namespace = $1 AND resource = ANY ($2::bytea[]) AND expires > now()`
	// ahead is the window of a claim and those before it in its queue.
	ahead = `WINDOW ahead AS (PARTITION BY resource ORDER BY seq)`
	// grantRule is backend.Grant.
	grantRule = `count(*) OVER ahead <= greatest(min(max_holders) OVER ahead, 1)`

	queueOf = `
WITH queue AS (
  SELECT resource, claim, seq, max_holders, channel, ` + grantRule + ` AS granted, min(expires) OVER ahead AS first_expiry
  FROM anylock_claims WHERE ` + live
	withQueue = queueOf + ` ` + ahead + `)`
)

// selectStandings describes the claims with the IDs $3, whose seqs are at most $4. Its last
// column says that there is no result, if that is known.
const selectStandings = describeClaims + `, false FROM queue WHERE claim = ANY ($3::text[])`

const describeClaims = queueOf + ` AND seq <= $4::bigint ` + ahead + `)
SELECT claim, seq, granted, (extract(epoch FROM first_expiry - clock_timestamp()) * 1000)::bigint`

const selectStandingsAndResults = describeClaims + `,
  NOT EXISTS (SELECT FROM anylock_results r WHERE namespace = $1 AND r.resource = queue.resource AND expires > now())
FROM queue WHERE claim = ANY ($3::text[])`

// selectSeqs is selectStandings with no look at the queue.
const selectSeqs = `SELECT claim, seq, false, 0, false FROM anylock_claims WHERE ` + live + ` AND claim = ANY ($3::text[])`

const selectQueues = `SELECT resource, claim, seq, max_holders, record FROM anylock_claims WHERE ` + live

// renewClaims extends the claims with the IDs $3 and the seqs $4, if they are granted or
// their seq is 0. It returns the others, and whether each is worth another try.
//
// It skips a row that another transaction has locked, so that one row cannot hold up the
// batch or deadlock with a release. IS TRUE makes IN a hash lookup, where stale
// statistics would make it a quadratic join.
const renewClaims = withQueue + `, asked AS (
  SELECT * FROM unnest($3::text[], $4::bigint[]) AS asked (claim, seq)
), due AS (
  SELECT resource, claim FROM queue
  WHERE (claim, 0) IN (SELECT * FROM asked) OR granted AND (claim, seq) IN (SELECT * FROM asked)
), locked AS (
  SELECT resource, claim FROM anylock_claims
  WHERE namespace = $1 AND resource = ANY (ARRAY(SELECT resource FROM due)) AND (claim IN (SELECT claim FROM due)) IS TRUE
    AND expires > clock_timestamp()
  FOR UPDATE SKIP LOCKED
), renewed AS (
  UPDATE anylock_claims SET expires = clock_timestamp() + ttl
  WHERE namespace = $1 AND resource = ANY (ARRAY(SELECT resource FROM locked)) AND (claim IN (SELECT claim FROM locked)) IS TRUE
  RETURNING claim
)
SELECT claim, claim IN (SELECT claim FROM due) FROM asked WHERE claim NOT IN (SELECT claim FROM renewed)`

// notifyNext tells the claims that the grant rule admits without the claims $3, and
// not with them. It comes before their removal, and is delivered at the commit.
const notifyNext = notifyAmong + endOfNotify

// notifyFront is notifyNext for one long queue. The limit of the first claim that stays bounds
// how many can be admitted, so it leaves out the rest.
const notifyFront = notifyAmong + `
  ORDER BY seq LIMIT cardinality($3::text[]) + (
    SELECT greatest(max_holders, 1)::bigint FROM anylock_claims WHERE ` + live + ` AND claim <> ALL ($3::text[]) ORDER BY seq LIMIT 1)` + endOfNotify

const (
	notifyAmong = `
SELECT count(pg_notify(channel, claim || ' ' || seq)) FROM (
  SELECT channel, claim, seq, stays, ` + grantRule + ` AS granted,
         count(*) FILTER (WHERE stays) OVER ahead <= greatest(min(max_holders) FILTER (WHERE stays) OVER ahead, 1) AS admitted
  FROM (SELECT resource, claim, seq, max_holders, channel, claim <> ALL ($3::text[]) AS stays FROM anylock_claims WHERE ` + live
	endOfNotify = `) AS claims ` + ahead + `
) AS next WHERE stays AND admitted AND NOT granted`
)

// deleteClaims removes the claims with the resources $2 and the IDs $3, and returns
// those that had not expired.
const deleteClaims = `
WITH deleted AS (` + deleteByID + ` RETURNING claim, expires) SELECT claim FROM deleted WHERE expires > now()`

// deleteByID goes by the whole key if there is one resource. With several, that would look up
// every pair of a resource and an ID. The planner folds the test away.
const deleteByID = `
DELETE FROM anylock_claims WHERE namespace = $1 AND resource = ANY ($2::bytea[])
  AND (cardinality($2::bytea[]) = 1 AND claim = ANY ($3::text[]) OR cardinality($2::bytea[]) > 1 AND (claim = ANY ($3::text[])) IS TRUE)`

const (
	selectNames       = `SELECT DISTINCT resource FROM anylock_claims` + pageOfNames
	selectResultNames = `SELECT resource FROM anylock_results` + pageOfNames
)

// pageOfNames picks up to $4 names after $2 that start with $3. A name has at most $5 bytes.
const pageOfNames = `
WHERE namespace = $1 AND resource > $2::bytea AND resource BETWEEN $3::bytea AND $3::bytea || decode(repeat('ff', $5::int), 'hex')
ORDER BY resource LIMIT $4::int`

// held matches the granted claim with the ID $3 and the seq $4. It follows withQueue.
const held = `namespace = $1 AND resource = ANY ($2::bytea[]) AND claim = $3 AND seq = $4::bigint AND expires > clock_timestamp()
  AND EXISTS (SELECT FROM queue WHERE claim = $3 AND granted)`

const updateRecord = withQueue + `
UPDATE anylock_claims SET record = $5::bytea WHERE ` + held + ` RETURNING claim`

const upsertResult = withQueue + `
INSERT INTO anylock_results
SELECT namespace, resource, clock_timestamp() + $5::bigint * interval '1 us', coalesce($6::bytea, '')
FROM anylock_claims WHERE ` + held + ` FOR SHARE
ON CONFLICT (namespace, resource) DO UPDATE SET expires = excluded.expires, result = excluded.result
RETURNING resource`

// moveToResults is deleteClaims, but also stores a result for each claim that was granted with the seq
// in $4, and returns those. $5 has the microseconds to keep each of the results $6 for.
const moveToResults = withQueue + `, deleted AS (` + deleteByID + ` RETURNING resource, claim, seq, expires
), held AS (
  SELECT resource, claim, keep, result
  FROM deleted JOIN unnest($3::text[], $4::bigint[], $5::bigint[], $6::bytea[]) AS memo (claim, seq, keep, result) USING (claim, seq)
  WHERE expires > clock_timestamp() AND (claim IN (SELECT claim FROM queue WHERE granted)) IS TRUE
), stored AS (
  INSERT INTO anylock_results SELECT $1::text, resource, clock_timestamp() + keep * interval '1 us', coalesce(result, '') FROM held
  ON CONFLICT (namespace, resource) DO UPDATE SET expires = excluded.expires, result = excluded.result
)
SELECT claim FROM held`

const selectResults = `SELECT resource, result, (extract(epoch FROM expires - now()) * 1000000)::bigint FROM anylock_results WHERE ` + live

// deleteExpired removes up to $2 rows of each table, and returns the larger count. It waits
// for no row, since a release could be waiting for one that it has already locked.
const deleteExpired = `
WITH old_claims AS (
  SELECT resource, claim FROM anylock_claims WHERE namespace = $1 AND expires < now() LIMIT $2::int FOR UPDATE SKIP LOCKED
), old_results AS (
  SELECT resource FROM anylock_results WHERE namespace = $1 AND expires < now() LIMIT $2::int FOR UPDATE SKIP LOCKED
), claims AS (
  DELETE FROM anylock_claims
  WHERE namespace = $1 AND resource = ANY (ARRAY(SELECT resource FROM old_claims)) AND (claim IN (SELECT claim FROM old_claims)) IS TRUE
), results AS (
  DELETE FROM anylock_results WHERE namespace = $1 AND resource = ANY (ARRAY(SELECT resource FROM old_results))
)
SELECT greatest((SELECT count(*) FROM old_claims), (SELECT count(*) FROM old_results))`

const selectResidue = `
SELECT resource FROM anylock_claims WHERE namespace = $1 UNION ALL SELECT resource FROM anylock_results WHERE namespace = $1`

const deleteNamespace = `
WITH claims AS (DELETE FROM anylock_claims WHERE namespace = $1), results AS (DELETE FROM anylock_results WHERE namespace = $1)
DELETE FROM anylock_counters WHERE namespace = $1`
