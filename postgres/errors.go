package postgres

import (
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/anylock/anylock/backend"
)

// The server's error codes.
const (
	protocolViolation     = "08P01"
	numberOutOfRange      = "22003"
	invalidSetting        = "22023"
	invalidAuthorization  = "28" // a class of codes
	invalidDatabase       = "3D000"
	invalidSchema         = "3F000"
	deadlockDetected      = "40P01"
	insufficientPrivilege = "42501"
	syntaxError           = "42601"
	undefinedColumn       = "42703"
	undefinedSetting      = "42704"
	undefinedTable        = "42P01"
	tooManyConnections    = "53300"
	fixedSetting          = "55P02"
)

var (
	errReadOnly  = errors.New("the server is read-only: it is a standby, or default_transaction_read_only is on")
	errRowLocked = errors.New("another transaction keeps the claim's row locked")
)

func code(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}

// poolerSaid says whether PgBouncer gave one of the reasons. It has one code for them all.
func poolerSaid(err error, reasons ...string) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && e.Code == protocolViolation &&
		slices.ContainsFunc(reasons, func(reason string) bool { return strings.Contains(e.Message, reason) })
}

// refusesSetting says whether the server has turned a connection down for a parameter of its URL.
func refusesSetting(err error) bool {
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	return connecting && slices.Contains([]string{invalidSetting, undefinedSetting, fixedSetting, syntaxError}, code(err))
}

func (*conn) Classify(err error) error {
	switch c := code(err); {
	case strings.HasPrefix(c, invalidAuthorization), c == insufficientPrivilege,
		poolerSaid(err, "authentication failed", "no such user", "login rejected", "SSL required"):
		return backend.ErrDenied
	case c == invalidDatabase, c == invalidSchema, c == undefinedColumn, c == numberOutOfRange,
		poolerSaid(err, "no such database", "unsupported startup parameter"), refusesSetting(err):
		return backend.ErrInvalid
	}
	return backend.ErrUnavailable
}
