package mysql

import (
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/anylock/anylock/backend"
)

// now is the server's time when a statement began, whatever its time zone. The rows that
// a statement reads are newer than that, so a stall never makes a claim look expired.
const now = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"

// The conditions on a row's expiry.
const (
	live    = "expires_us > " + now
	expired = "expires_us <= " + now
)

// empty is the empty string. MariaDB has an SQL mode that reads a pair of quotes as NULL.
const empty = "x''"

// allRows overrides sql_select_limit, which would hide the claims beyond it.
const allRows = " LIMIT 9223372036854775807"

// literal writes bytes as a hexadecimal literal, which no character set or SQL mode
// can read as anything else. Placeholders would cost two more round trips.
func literal[T string | []byte](text T) string { return "x'" + hex.EncodeToString([]byte(text)) + "'" }

func list[T any](items []T, separator string, each func(*T) string) string {
	texts := make([]string, len(items))
	for i := range items {
		texts[i] = each(&items[i])
	}
	return strings.Join(texts, separator)
}

// rowsNamed is the condition that picks the rows of names.
func (c *conn) rowsNamed(names ...string) string {
	return "namespace = " + c.namespace + " AND resource IN (" + list(names, ", ", func(name *string) string { return literal(*name) }) + ")"
}

// rowsWhere is the condition that picks a row for each claim.
func (c *conn) rowsWhere(claims []backend.Claim, row func(*backend.Claim) string) string {
	return "namespace = " + c.namespace + " AND (" + list(claims, " OR ", row) + ")"
}

// rowsOf picks claims by their primary key.
func (c *conn) rowsOf(claims ...backend.Claim) string { return c.rowsWhere(claims, key) }

// heldRowsOf picks each claim's row if that is live and has the claim's Seq.
func (c *conn) heldRowsOf(claims ...backend.Claim) string {
	return c.rowsWhere(claims, keyAndSeq) + " AND " + live
}

// liveRowsOf is heldRowsOf, but also picks the rows of claims that wait, and so have no Seq.
func (c *conn) liveRowsOf(claims ...backend.Claim) string {
	return c.rowsWhere(claims, func(cl *backend.Claim) string {
		if cl.Seq == 0 {
			return key(cl)
		}
		return keyAndSeq(cl)
	}) + " AND " + live
}

// hasResult is the condition that a result is stored under the name of a claim's row.
const hasResult = "EXISTS (SELECT 1 FROM anylock_results r WHERE r.namespace = anylock_claims.namespace " +
	"AND r.resource = anylock_claims.resource AND r." + live + ")"

func key(cl *backend.Claim) string {
	return "resource = " + literal(cl.Name) + " AND claim = " + literal(cl.ID)
}

func keyAndSeq(cl *backend.Claim) string { return fmt.Sprintf("%s AND seq = %d", key(cl), cl.Seq) }

// deleteFrom starts a DELETE that locks only the rows that it names.
func deleteFrom(table string) string {
	return "DELETE " + table + " FROM " + table + " FORCE INDEX (PRIMARY) WHERE "
}
