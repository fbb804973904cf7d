package sessions

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock/backend"
)

const roundTrip = 10 * time.Millisecond

// slowStore takes a round trip to make a session, or hangs on the first.
type slowStore struct {
	Store
	firstHangs bool
	created    atomic.Int64
}

type slowSession struct {
	Session
	id string
}

func (s *slowStore) CreateSession(ctx context.Context, ttl time.Duration) (Session, time.Duration, error) {
	n := s.created.Add(1)
	if s.firstHangs && n == 1 {
		<-ctx.Done()
		return nil, 0, ctx.Err()
	}
	time.Sleep(roundTrip)
	return slowSession{id: strconv.FormatInt(n, 10)}, ttl, nil
}

func (s slowSession) ID() string { return s.id }

func (slowSession) KeepAlive(context.Context) error {
	time.Sleep(roundTrip)
	return nil
}

// acquireTogether sends full batches at once, and adds their claims to the counts by session.
func acquireTogether(ctx context.Context, p *Pool, batches int, counts map[string]int) {
	var mu sync.Mutex
	var calls sync.WaitGroup
	for b := range batches {
		claims := make([]backend.Claim, backend.MaxBatch)
		for i := range claims {
			id := fmt.Sprint(time.Now().UnixNano(), "-", b, "-", i)
			claims[i] = backend.Claim{Name: id, Details: backend.Details{ID: id, TTL: time.Minute}}
		}
		calls.Go(func() {
			p.Acquire(ctx, claims, func(int, backend.Standing, error) {},
				func(_ context.Context, session string, claims []backend.Claim, report backend.Report[backend.Standing]) error {
					mu.Lock()
					defer mu.Unlock()
					counts[session] += len(claims)
					for i := range claims {
						report(i, backend.Standing{State: backend.Granted}, nil)
					}
					return nil
				})
		})
	}
	calls.Wait()
}

func TestConcurrentBatchesFillOneSessionAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const batchesPerSession = capacity / backend.MaxBatch
		p, counts := NewPool(&slowStore{}), map[string]int{}
		acquireTogether(t.Context(), p, batchesPerSession/2, counts)
		time.Sleep(30 * time.Second) // The next batches must first keep the session alive.
		acquireTogether(t.Context(), p, 2*batchesPerSession, counts)
		if got, want := slices.Sorted(maps.Values(counts)), []int{capacity / 2, capacity, capacity}; !slices.Equal(got, want) {
			t.Errorf("the sessions have %v claims, want %v", got, want)
		}
	})
}

func TestARequestForASessionThatHangsFailsOnlyItsOwnBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		counts := map[string]int{}
		acquireTogether(ctx, NewPool(&slowStore{firstHangs: true}), 4, counts)
		if want := map[string]int{"2": 3 * backend.MaxBatch}; !maps.Equal(counts, want) {
			t.Errorf("the claims by session are %v, want %v", counts, want)
		}
	})
}
