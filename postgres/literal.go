package postgres

import (
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
)

// A statement has the namespace as $1, and its args as $2 to $9.
type statement struct {
	sql  string
	args []any
}

func with(sql string, args ...any) statement { return statement{sql, args} }

// appendTo appends the statement with its arguments as literals. pgx would do that
// only for sessions with certain settings, and a user's pool may have any.
func (s statement) appendTo(query []byte, types *pgtype.Map, namespace string) ([]byte, error) {
	args := append([]any{namespace}, s.args...)
	for rest := s.sql; rest != ""; {
		before, after, _ := strings.Cut(rest, "$")
		query = append(query, before...)
		switch {
		case after == "":
			rest = ""
		case after[0] == '$': // the quotes of a DO block
			query, rest = append(query, "$$"...), after[1:]
		default:
			text, err := types.Encode(0, pgtype.TextFormatCode, args[after[0]-'1'], []byte{})
			if err != nil {
				return nil, err
			}
			query, rest = appendLiteral(query, text), after[1:]
		}
	}
	return append(query, ';'), nil
}

// appendLiteral writes an escape string in ASCII, which means the same whatever
// client_encoding and standard_conforming_strings are.
func appendLiteral(query, text []byte) []byte {
	if text == nil {
		return append(query, "NULL"...)
	}
	query = append(query, "E'"...)
	for _, b := range text {
		switch {
		case b == '\'' || b == '\\':
			query = append(query, b, b)
		case b < ' ' || b > '~':
			query = fmt.Appendf(query, `\x%02x`, b)
		default:
			query = append(query, b)
		}
	}
	return append(query, '\'')
}
