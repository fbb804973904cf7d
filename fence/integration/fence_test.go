//go:build unix

package integration

import (
	"bufio"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/fence"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	_ "github.com/anylock/anylock/mysql"
	_ "github.com/anylock/anylock/postgres"
)

// A shop keeps its stock and its locks in one database.
type shop struct {
	url, driver, source string
	db                  *sql.DB
	fence               *fence.Fence
}

func (s *shop) open() (err error) {
	if s.db, err = sql.Open(s.driver, s.source); err == nil {
		s.fence, err = fence.New(s.db, map[string]fence.Dialect{"mysql": fence.MySQL, "pgx": fence.Postgres}[s.driver])
	}
	return err
}

func sell(tx *sql.Tx) error {
	var left int
	if err := tx.QueryRow("SELECT remaining FROM stock WHERE id = 1").Scan(&left); err != nil || left == 0 {
		return err
	}
	_, err := tx.Exec(fmt.Sprintf("UPDATE stock SET remaining = %d, sold = sold + 1 WHERE id = 1", left-1))
	return err
}

// buy reads the stock, calls pause, and writes it. Without the guard it is the usual
// code under a lock.
func (s *shop) buy(guarded bool, pause func()) error {
	ctx := context.Background()
	locks, err := anylock.Open(ctx, s.url+"?ttl=2&timeout=20")
	if err != nil {
		return err
	}
	defer locks.Close()
	lease, err := locks.Lock(ctx, "stock/1")
	if err != nil {
		return err
	}
	var left int
	if err := s.db.QueryRow("SELECT remaining FROM stock WHERE id = 1").Scan(&left); err != nil {
		return err
	}
	pause()
	write := func(tx *sql.Tx) error {
		_, err := tx.Exec(fmt.Sprintf("UPDATE stock SET remaining = %d, sold = sold + 1 WHERE id = 1", left-1))
		return err
	}
	if guarded {
		return s.fence.Do(ctx, lease.Name(), lease.Token(), write)
	}
	tx, err := s.db.Begin()
	if err != nil {
		return err
	}
	return errors.Join(write(tx), tx.Commit())
}

// TestMain makes a buyer of the process, if it is started as one.
func TestMain(m *testing.M) {
	args := strings.Fields(os.Getenv("ANYLOCK_TEST_BUYER"))
	if len(args) == 0 {
		m.Run()
		return
	}
	s := &shop{url: args[0], driver: args[1], source: args[2]}
	err := s.open()
	if err == nil {
		err = s.buy(args[3] == "true", func() {
			fmt.Println("read")
			bufio.NewScanner(os.Stdin).Scan()
		})
	}
	fmt.Println(err)
}

func (s *shop) restock(t *testing.T, n int) {
	_, err := s.db.Exec(fmt.Sprintf("UPDATE stock SET remaining = %d, sold = 0, version = 0", n))
	storetest.Must(t, err)
}

func (s *shop) hasSold(t *testing.T, want int) {
	t.Helper()
	var sold int
	if err := s.db.QueryRow("SELECT sold FROM stock").Scan(&sold); err != nil || sold != want {
		t.Errorf("sold %d, want %d (%v)", sold, want, err)
	}
}

func TestDatabases(t *testing.T) {
	for _, kind := range []servers.Kind{servers.MySQL, servers.MariaDB, servers.Postgres} {
		t.Run(string(kind), func(t *testing.T) {
			server := servers.Need(t, kind, servers.Options{})
			s := &shop{url: server.URL(), driver: "mysql", source: server.User + "@tcp(" + server.Nodes[0].Addr + ")/anylock"}
			if kind == servers.Postgres {
				s.driver, s.source = "pgx", server.URL()
			}
			storetest.Must(t, s.open())
			defer s.db.Close()
			for _, statement := range []string{s.fence.Schema(),
				"CREATE TABLE stock (id INT PRIMARY KEY, remaining INT, sold INT, version BIGINT)", "INSERT INTO stock VALUES (1, 0, 0, 0)"} {
				_, err := s.db.Exec(statement)
				storetest.Must(t, err)
			}
			t.Run("a paused holder is refused", func(t *testing.T) { s.testPausedHolder(t, true, 1, fence.ErrStale.Error()) })
			t.Run("without the guard it oversells", func(t *testing.T) { s.testPausedHolder(t, false, 2, "<nil>") })
			t.Run("guard", s.testGuard)
			t.Run("optimistic", s.testOptimistic)
		})
	}
}

func (s *shop) testPausedHolder(t *testing.T, guarded bool, sold int, outcome string) {
	s.restock(t, 1)
	late := exec.CommandContext(storetest.Within(t), os.Args[0])
	late.Env = append(os.Environ(), fmt.Sprint("ANYLOCK_TEST_BUYER=", s.url, " ", s.driver, " ", s.source, " ", guarded))
	input, _ := late.StdinPipe()
	pipe, _ := late.StdoutPipe()
	storetest.Must(t, late.Start())
	defer late.Wait()
	output := bufio.NewScanner(pipe)
	if output.Scan(); output.Text() != "read" {
		t.Fatal(output.Text())
	}
	storetest.Must(t, errors.Join(late.Process.Signal(syscall.SIGSTOP), s.buy(guarded, func() {}), input.Close(), late.Process.Signal(syscall.SIGCONT)))
	if output.Scan(); !strings.Contains(output.Text(), outcome) {
		t.Errorf("the late holder's write gave %q", output.Text())
	}
	s.hasSold(t, sold)
}

func (s *shop) testGuard(t *testing.T) {
	s.restock(t, 10)
	ctx, resource := storetest.Within(t), "'\x00\xff"
	storetest.Is(t, s.fence.Do(ctx, resource, 0, sell), fence.ErrStale)

	// An old holder that comes after the new one's guard, and before its write, must wait.
	late := make(chan error)
	storetest.Must(t, s.fence.Do(ctx, resource, 1<<62+1, func(tx *sql.Tx) error {
		go func() { late <- s.fence.Do(ctx, resource, 1<<62, sell) }()
		time.Sleep(200 * time.Millisecond)
		return sell(tx)
	}))
	for err, far := range map[error]bool{<-late: false, s.fence.Do(ctx, resource, 512, sell): true, s.fence.Do(ctx, resource, 1<<62-1<<54, sell): true} {
		if storetest.Is(t, err, fence.ErrStale); strings.Contains(err.Error(), "token_base") != far {
			t.Errorf("got %v", err)
		}
	}
	storetest.Must(t, s.fence.Do(ctx, resource, 1<<62+1, sell)) // the same lease again
	storetest.Must(t, s.fence.Do(ctx, resource+" ", 1, sell))   // another resource
	s.hasSold(t, 3)
}

func (s *shop) testOptimistic(t *testing.T) {
	s.restock(t, 10)
	ctx, stock := storetest.Within(t), fence.Versioned{Table: "stock", Attempts: 100}
	var buyers errgroup.Group
	for range 20 {
		buyers.Go(func() error { return s.fence.Update(ctx, stock, 1, sell) })
	}
	storetest.Must(t, buyers.Wait())
	s.hasSold(t, 10)

	stock.Attempts = 3
	attempts := 0
	storetest.Is(t, s.fence.Update(ctx, stock, 1, func(*sql.Tx) error {
		attempts++
		_, err := s.db.Exec("UPDATE stock SET version = version + 1")
		return err
	}), fence.ErrConflict)
	if attempts != 3 {
		t.Errorf("%d attempts, want 3", attempts)
	}
	storetest.Is(t, s.fence.Update(ctx, stock, 2, sell), sql.ErrNoRows)
	storetest.Is(t, s.fence.Update(ctx, fence.Versioned{Table: "stock; --"}, 1, sell), anylock.ErrInvalid)
}
