package libraries

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"
	"github.com/pressly/goose/v3/lock/locktesting"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/adapters"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/memory"
)

func TestOneGooseLockerHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.New()
		locktesting.TestConcurrentLocking(t, nil, func(t *testing.T) lock.Locker { return adapters.NewGooseLocker(connect(t, store), "migrations") }, time.Second)
	})
}

func TestOneProviderMigrates(t *testing.T) {
	db, err := sql.Open("pgx", servers.Need(t, servers.Postgres, servers.Options{}).URL())
	must(t, err)
	defer db.Close()
	store, migrations := memory.New(), fstest.MapFS{}
	for _, name := range []string{"1_orders", "2_stock", "3_refunds"} {
		migrations[name+".sql"] = &fstest.MapFile{Data: []byte("-- +goose Up\nCREATE TABLE " + name[2:] + " (id int);\n")}
	}
	locktesting.TestProviderLocking(t, func(t *testing.T) *goose.Provider {
		p, err := goose.NewProvider(goose.DialectPostgres, db, migrations, goose.WithLocker(adapters.NewGooseLocker(connect(t, store), "migrations")))
		must(t, err)
		return p
	})
}

func TestAMigrationThatLostItsLockIsToldAndFreesNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locker := adapters.NewGooseLocker(connect(t, memory.New()), "migrations", anylock.WithMaxHold(time.Second))
		must(t, locker.Lock(t.Context(), nil))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if second, first := locker.Lock(ctx, nil), locker.Unlock(ctx, nil); !errors.Is(second, context.DeadlineExceeded) || !errors.Is(first, anylock.ErrLost) {
			t.Errorf("the second migration got %v, and the first %v", second, first)
		}
		must(t, errors.Join(locker.Lock(t.Context(), nil), locker.Unlock(t.Context(), nil)))
	})
}
