package anylock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/memory"
)

func restock(context.Context) error {
	fmt.Println("restocked")
	return nil
}

func Example() {
	ctx, url := context.Background(), "mem://"

	locks, err := anylock.Open(ctx, url) // such as "redis://localhost"
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()

	err = anylock.Do(ctx, locks, "stock/42", func(ctx context.Context) error {
		return restock(ctx) // ctx ends if the lock is lost
	})

	fmt.Println(err)
	// Output:
	// restocked
	// <nil>
}

func ExampleClient_TryLock() {
	ctx := context.Background()
	locks, _ := anylock.Open(ctx, "mem://")
	defer locks.Close()

	lease, err := locks.TryLock(ctx, "report")
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Unlock(ctx, lease)

	_, err = locks.TryLock(ctx, "report")
	fmt.Println("another context is kept out:", errors.Is(err, anylock.ErrLocked))

	inner, _ := locks.TryLock(lease.Context(), "report")
	defer locks.Unlock(ctx, inner)
	fmt.Println("its own context re-enters:", inner.Token() == lease.Token())
	// Output:
	// another context is kept out: true
	// its own context re-enters: true
}

func ExampleClient_Once() {
	ctx := context.Background()
	locks, _ := anylock.Open(ctx, "mem://")
	defer locks.Close()

	for range 2 {
		receipt, ran, err := locks.Once(ctx, "order/8841", 24*time.Hour, func(context.Context) ([]byte, error) {
			return []byte("receipt 1"), nil
		})
		fmt.Println(string(receipt), ran, err)
	}
	// Output:
	// receipt 1 true <nil>
	// receipt 1 false <nil>
}

func ExampleLocalFallback() {
	ctx, store := context.Background(), memory.New()
	locks, _ := anylock.New(store)
	defer locks.Close()
	store.SetDown(true)

	lease, err := locks.Lock(ctx, "thumbnail/7", anylock.LocalFallback())
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Unlock(ctx, lease)
	fmt.Println(lease.Local(), lease.Token())
	// Output: true 0
}

// A test can make the memory backend lose a lock.
func ExampleDo_loss() {
	ctx := context.Background()

	store := memory.New()
	locks, _ := anylock.New(store, anylock.WithDefaultTTL(time.Second))
	defer locks.Close()

	err := anylock.Do(ctx, locks, "job", func(ctx context.Context) error {
		store.Lose("job")
		<-ctx.Done()
		return nil
	})
	fmt.Println(errors.Is(err, anylock.ErrLost))
	// Output: true
}

// While a fleet moves to another store, it takes each lock in both.
func ExampleDo_twoStores() {
	ctx := context.Background()
	oldStore, _ := anylock.Open(ctx, "mem://")
	defer oldStore.Close()
	newStore, _ := anylock.Open(ctx, "mem://")
	defer newStore.Close()

	err := anylock.Do(ctx, oldStore, "stock/42", func(ctx context.Context) error {
		return anylock.Do(ctx, newStore, "stock/42", restock)
	})
	fmt.Println(err)
	// Output:
	// restocked
	// <nil>
}

func ExampleClient_Shutdown() {
	ctx := context.Background()
	locks, _ := anylock.Open(ctx, "mem://")
	lease, _ := locks.Lock(ctx, "stock/42")
	go func() {
		defer locks.Unlock(ctx, lease)
		_ = restock(lease.Context())
	}()

	grace, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	if err := locks.Shutdown(grace); err != nil {
		log.Print(err)
	}
	// Output: restocked
}

func ExampleDoAll() {
	ctx := context.Background()
	locks, _ := anylock.Open(ctx, "mem://")
	defer locks.Close()

	fmt.Println(anylock.DoAll(ctx, locks, []string{"stock/7", "stock/42"}, restock))
	// Output:
	// restocked
	// <nil>
}

func ExampleWithCredentials() {
	ctx := context.Background()
	newToken := func(context.Context) (string, error) { return "from your cloud's SDK", nil }

	locks, err := anylock.Open(ctx, "postgres://app@db.example.com/shop?sslmode=verify-full",
		anylock.WithCredentials(func(ctx context.Context) (user, password string, err error) {
			password, err = newToken(ctx)
			return "", password, err // An empty user stands for the URL's.
		}))
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()
}

func ExampleClient_Forget() {
	ctx := context.Background()
	locks, _ := anylock.Open(ctx, "mem://")
	defer locks.Close()
	locks.Once(ctx, "order/8841", time.Hour, func(context.Context) ([]byte, error) { return nil, nil })

	for record, err := range locks.Results(ctx, "order/") {
		if err == nil {
			err = locks.Forget(ctx, record.Key)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
	_, found, _ := locks.Recall(ctx, "order/8841")
	fmt.Println(found)
	// Output: false
}
