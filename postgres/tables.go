package postgres

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/anylock/anylock/backend"
)

// chooseSchema precedes the making of tables. The default search_path starts with the
// role's own schema, so each role could make a set and hold the same lock in it. The
// catalog shows every schema's tables, whatever the role's rights. A search_path without
// that entry, $2, was chosen by someone, so it gets its own set unless it names a schema that has one.
//
// The advisory lock puts clients that start together in turn. If only some of the tables
// are missing, they go beside the rest.
const chooseSchema = `
SELECT pg_advisory_xact_lock(7020662571904623360);
DO $$
DECLARE
  home name;
  named text[] := regexp_split_to_array(replace(current_setting('search_path'), '"', ''), ' *, *');
BEGIN
  SELECT nspname INTO home FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
  WHERE relname = 'anylock_claims' AND relpersistence <> 't'
    AND (nspname = ANY (current_schemas(false)) OR named && ARRAY[nspname::text, $2])
  ORDER BY array_position(current_schemas(false), nspname), nspname;
  IF home = ANY (current_schemas(false)) THEN
    PERFORM set_config('search_path', quote_ident(home), true);
  ELSIF home IS NOT NULL THEN
    RAISE 'they are already in the schema %, which the role % does not search or may not use, and a second set would not exclude the first. '
      'Grant it rights there and put that schema in its search_path, or make a separate set on purpose', quote_ident(home), quote_ident(current_user)
      USING ERRCODE = CASE WHEN has_schema_privilege(home, 'USAGE') THEN 'invalid_schema_name' ELSE 'insufficient_privilege' END;
  END IF;
END $$`

// selectHazards describes what has been done to the tables that would let a client miss a
// claim or a result. A policy on the first two columns shows all of a lock's rows or none.
const selectHazards = `
WITH tables AS (SELECT oid, relname, relpersistence FROM pg_class WHERE oid IN ('anylock_claims'::regclass, 'anylock_results'::regclass))
SELECT relname || ' is unlogged, so a crash or a switchover would empty it' FROM tables WHERE relpersistence = 'u'
UNION
SELECT 'the row security policy ' || polname || ' on ' || relname || ' may hide rows that other clients wrote'
FROM tables JOIN pg_policy p ON polrelid = tables.oid
  JOIN pg_depend ON classid = 'pg_policy'::regclass AND objid = p.oid AND refobjid = tables.oid
WHERE refobjsubid > 2 AND row_security_active(tables.oid)`

func (c *conn) createTables(ctx context.Context) error {
	lent, err := c.pools.borrow(ctx, ordinary)
	if err != nil {
		return err
	}
	defer lent.giveBack(ctx, false)
	if _, _, err := exchange(ctx, c, lent.Conn(), []statement{with(chooseSchema, "$user"), with(schema)}, pgx.RowTo[string]); err != nil {
		return fmt.Errorf("making the tables, which \"anylock schema postgres\" prints: %w", err)
	}
	return nil
}

// Ping also makes the tables if they are missing, and refuses them if they are unsafe.
func (c *conn) Ping(ctx context.Context) error {
	hazards, err := c.column(ctx, staleRead(with(selectResults, [][]byte{}), with(selectHazards)))
	if len(hazards) > 0 {
		err = fmt.Errorf("%w: %s", backend.ErrInvalid, strings.Join(hazards, "; "))
	}
	if err == nil {
		c.tablesChecked.Store(true)
	}
	return err
}
