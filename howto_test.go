package anylock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os/signal"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/memory"
)

// The code of docs/howto.md and docs/concepts.md.

func serve(ctx context.Context, server *http.Server, locks *anylock.Client) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM)
	defer stop()
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	select {
	case err := <-failed:
		return errors.Join(err, locks.Close())
	case <-ctx.Done():
	}

	grace, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	err := server.Shutdown(grace) // first, since a request may still need a lock
	return errors.Join(err, locks.Shutdown(grace))
}

func Example_rollingDeploy() {
	ctx, terminate := context.WithCancel(context.Background())
	locks, _ := anylock.Open(ctx, "mem://")
	lease, _ := locks.Lock(ctx, "stock/42")
	time.AfterFunc(10*time.Millisecond, func() {
		fmt.Println("still held:", lease.Err() == nil)
		_ = locks.Unlock(ctx, lease)
	})
	terminate()
	fmt.Println(serve(ctx, &http.Server{Addr: "127.0.0.1:0", ReadHeaderTimeout: time.Second}, locks))
	// Output:
	// still held: true
	// <nil>
}

func ExampleLazy() {
	ctx, url := context.Background(), "mem://lazy"
	memory.Named("lazy").SetDown(true)

	locks, err := anylock.Open(ctx, url, anylock.Lazy())
	if err != nil {
		log.Fatal(err) // The URL itself is wrong.
	}
	defer locks.Close()
	if err := locks.Ping(ctx); errors.Is(err, anylock.ErrUnavailable) {
		fmt.Println("starting without the store:", err)
	} else if err != nil {
		log.Print(err) // Waiting will not mend this: the password is wrong, or the server is unsafe.
		return
	}

	memory.Named("lazy").SetDown(false)
	fmt.Println(anylock.Do(ctx, locks, "stock/42", restock))
	// Output:
	// starting without the store: anylock: ping on memory: store unavailable: the store is set to be down
	// restocked
	// <nil>
}

func ExampleDo_migrations() {
	ctx := context.Background()
	locks, _ := anylock.Open(ctx, "mem://")
	defer locks.Close()
	migrate := func(ctx context.Context) error { return anylock.Check(ctx) }

	err := anylock.Do(ctx, locks, "migrations", migrate, anylock.WithTTL(time.Minute), anylock.WithWait(10*time.Minute))

	fmt.Println(err)
	// Output: <nil>
}

func ExampleClient_Once_cooldown() {
	ctx := context.Background()
	locks, _ := anylock.Open(ctx, "mem://")
	defer locks.Close()
	user, sendResetMail := "ada", func(context.Context, string) error { return nil }

	for range 2 {
		_, ran, err := locks.Once(ctx, "reset-mail/"+user, 10*time.Minute, func(ctx context.Context) ([]byte, error) {
			return nil, sendResetMail(ctx, user)
		})
		fmt.Println(ran, err)
	}
	// Output:
	// true <nil>
	// false <nil>
}

func runReport(ctx context.Context, locks anylock.Locker, report func(context.Context) error) error {
	return anylock.Do(ctx, locks, "report", report)
}

func TestTheReportStopsWhenItsLockIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.New()
		locks, _ := anylock.New(store)
		defer locks.Close()

		err := runReport(t.Context(), locks, func(ctx context.Context) error {
			store.Lose("report")
			<-ctx.Done() // The next renewal notices the loss, which takes no real time under synctest.
			return ctx.Err()
		})
		if !errors.Is(err, anylock.ErrLost) {
			t.Errorf("got %v, want ErrLost", err)
		}
	})
}

// bounded ends every lease after a minute.
type bounded struct{ anylock.Locker }

func limit(opts []anylock.Option) []anylock.Option {
	return append([]anylock.Option{anylock.WithMaxHold(time.Minute)}, opts...)
}

func (b bounded) Lock(ctx context.Context, name string, opts ...anylock.Option) (*anylock.Lease, error) {
	return b.Locker.Lock(ctx, name, limit(opts)...)
}

func (b bounded) TryLock(ctx context.Context, name string, opts ...anylock.Option) (*anylock.Lease, error) {
	return b.Locker.TryLock(ctx, name, limit(opts)...)
}

func (b bounded) TryLockTimeout(ctx context.Context, name string, wait time.Duration, opts ...anylock.Option) (*anylock.Lease, error) {
	return b.Locker.TryLockTimeout(ctx, name, wait, limit(opts)...)
}

func TestDoGoesThroughAWrapper(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locks, _ := anylock.New(memory.New())
		defer locks.Close()
		start := time.Now()
		err := runReport(t.Context(), bounded{locks}, func(ctx context.Context) error {
			<-ctx.Done()
			return nil
		})
		if held := time.Since(start); !errors.Is(err, anylock.ErrLost) || held != time.Minute {
			t.Errorf("got %v after %v", err, held)
		}
	})
}

func ExampleWithoutLeases() {
	ctx := context.Background()
	locks, _ := anylock.Open(ctx, "mem://")
	defer locks.Close()
	done := make(chan error)

	err := anylock.Do(ctx, locks, "stock/42", func(ctx context.Context) error {
		background := anylock.WithoutLeases(context.WithoutCancel(ctx))
		go func() { done <- anylock.Do(background, locks, "stock/42", restock) }() // waits for this function
		fmt.Println("sold")
		return nil
	})

	fmt.Println(err, <-done)
	// Output:
	// sold
	// restocked
	// <nil> <nil>
}

func restockUnderLock(ctx context.Context, locks anylock.Locker) (err error) {
	lease, err := locks.Lock(ctx, "stock/42")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, locks.Unlock(ctx, lease)) }()
	return restock(lease.Context()) // This context ends if the lock is lost.
}

func ExampleClient_Lock() {
	locks, _ := anylock.Open(context.Background(), "mem://")
	defer locks.Close()
	fmt.Println(restockUnderLock(context.Background(), locks))
	// Output:
	// restocked
	// <nil>
}
