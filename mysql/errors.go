package mysql

import (
	"errors"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/anylock/anylock/backend"
)

// The numbers of the server's errors, by what they mean to anylock.
var (
	noTable    = []uint16{1146}
	lockWait   = []uint16{1205}
	overflow   = []uint16{1690}
	noVariable = []uint16{1193}
	// rolledBack is a deadlock, a lock wait that timed out, or a conflict under MariaDB's snapshot isolation.
	rolledBack = []uint16{1213, 1205, 1020}
	// writeRefused comes from a server or session that is read-only.
	writeRefused = []uint16{1036, 1290, 1792, 1836}
	// denied is a wrong password, a missing right, or an account that is locked or needs TLS.
	denied = []uint16{1044, 1045, 1130, 1142, 1143, 1227, 1251, 1698, 1820, 1862, 3118, 3159, 3955, 4150, 4151}
	// invalid is a missing database, tables of another shape, or a counter that is full.
	invalid = []uint16{1046, 1049, 1054, 1064, 1690}
	// badSetting is a variable, or a value or character set for one, that the server does not take.
	badSetting = []uint16{1115, 1193, 1229, 1231, 1232, 1238, 1253, 1273, 1298}
)

var errReadOnly = errors.New("the server is read-only, as a replica or a demoted primary is, and locks need the primary")

func is(err error, numbers []uint16) bool {
	e, ok := errors.AsType[*mysql.MySQLError](err)
	return ok && slices.Contains(numbers, e.Number)
}

// guardFailed says whether a guard has overflowed, or names a variable that only an earlier server had.
func guardFailed(err error) bool {
	return is(err, noVariable) || is(err, overflow) && strings.Contains(err.Error(), largestInteger)
}

// fromServer says whether the server sent an error, so that the connection still works.
func fromServer(err error) bool {
	_, ok := errors.AsType[*mysql.MySQLError](err)
	return ok
}

func (*conn) Classify(err error) error {
	switch {
	case is(err, denied), errors.Is(err, mysql.ErrCleartextPassword), errors.Is(err, mysql.ErrNativePassword),
		errors.Is(err, mysql.ErrOldPassword), errors.Is(err, mysql.ErrUnknownPlugin):
		return backend.ErrDenied
	case is(err, invalid) && !guardFailed(err), errors.Is(err, mysql.ErrNoTLS):
		return backend.ErrInvalid
	}
	return backend.ErrUnavailable
}
