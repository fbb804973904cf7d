package postgres

// In each statement $1 is the namespace.

// lockCounters raises the counters of the stripes $2, in order. Their rows stay
// locked until the commit, and the statements that follow see all earlier commits. The
// clock keeps seq rising if a failover or a restore takes a counter back.
const lockCounters = `
INSERT INTO anylock_counters AS c
SELECT $1::text, stripe, (extract(epoch FROM clock_timestamp()) * 1000000)::bigint FROM unnest($2::int[]) AS stripe
ON CONFLICT (namespace, stripe) DO UPDATE SET seq = greatest(c.seq + 1, excluded.seq)`

const insertClaims = `
INSERT INTO anylock_claims
SELECT $1::text, n.resource, n.claim, (SELECT seq FROM anylock_counters WHERE namespace = $1 AND stripe = n.stripe),
       n.max_holders, clock_timestamp() + n.ttl * interval '1 us', n.ttl * interval '1 us', $2::text, n.record
FROM unnest($3::bytea[], $4::text[], $5::int[], $6::int[], $7::bigint[], $8::bytea[])
  AS n (resource, claim, stripe, max_holders, ttl, record)`

// selectQueues gives the records too if $3 is true.
const selectQueues = `
SELECT resource, claim, seq, max_holders, (extract(epoch FROM expires - clock_timestamp()) * 1000)::bigint,
       CASE WHEN $3::bool THEN record END
FROM anylock_claims WHERE namespace = $1 AND resource = ANY ($2::bytea[]) AND expires > clock_timestamp()`

// named matches the claims with the resources $2 and the IDs $3.
const named = `namespace = $1 AND (resource, claim) IN (SELECT * FROM unnest($2::bytea[], $3::text[]))`

const renewClaims = `
UPDATE anylock_claims SET expires = clock_timestamp() + ttl WHERE ` + named + ` AND expires > clock_timestamp()
RETURNING claim`

// notifyNext tells the claims that the grant rule admits without the claims $3, and
// not with them. It comes before their removal, and is delivered at the commit.
const notifyNext = `
WITH queue AS (
  SELECT resource, claim, seq, max_holders, channel, claim <> ALL ($3::text[]) AS stays,
         count(*) OVER ahead <= min(max_holders) OVER ahead AS held
  FROM anylock_claims WHERE namespace = $1 AND resource = ANY ($2::bytea[]) AND expires > clock_timestamp()
  WINDOW ahead AS (PARTITION BY resource ORDER BY seq)
), next AS (
  SELECT channel, claim, seq, held, count(*) OVER ahead <= min(max_holders) OVER ahead AS holds
  FROM queue WHERE stays WINDOW ahead AS (PARTITION BY resource ORDER BY seq)
)
SELECT pg_notify(channel, claim || ' ' || seq) FROM next WHERE holds AND NOT held`

const deleteClaims = `DELETE FROM anylock_claims WHERE ` + named + ` RETURNING claim`

const selectNames = `
SELECT DISTINCT resource FROM anylock_claims
WHERE namespace = $1 AND resource > $2::bytea AND resource BETWEEN $3::bytea AND $3 || decode(repeat('ff', 514), 'hex')
ORDER BY resource LIMIT $4::int`

// held matches the live claim with the resource $2, the ID $3 and the seq $4.
const held = `namespace = $1 AND resource = $2::bytea AND claim = $3 AND seq = $4::bigint AND expires > clock_timestamp()`

const updateRecord = `UPDATE anylock_claims SET record = $5::bytea WHERE ` + held + ` RETURNING claim`

const upsertResult = `
INSERT INTO anylock_results
SELECT namespace, resource, clock_timestamp() + $5::bigint * interval '1 us', coalesce($6::bytea, '')
FROM anylock_claims WHERE ` + held + ` FOR SHARE
ON CONFLICT (namespace, resource) DO UPDATE SET expires = excluded.expires, result = excluded.result
RETURNING resource`

const selectResult = `SELECT result FROM anylock_results WHERE namespace = $1 AND resource = $2::bytea AND expires > clock_timestamp()`

const deleteExpired = `
WITH claims AS (DELETE FROM anylock_claims WHERE namespace = $1 AND expires < now())
DELETE FROM anylock_results WHERE namespace = $1 AND expires < now()`

const selectResidue = `
SELECT resource FROM anylock_claims WHERE namespace = $1 UNION ALL SELECT resource FROM anylock_results WHERE namespace = $1`

const deleteNamespace = `
WITH claims AS (DELETE FROM anylock_claims WHERE namespace = $1), results AS (DELETE FROM anylock_results WHERE namespace = $1)
DELETE FROM anylock_counters WHERE namespace = $1`
