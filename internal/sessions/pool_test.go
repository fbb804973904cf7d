package sessions

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock/backend"
)

// anySession is a Store whose sessions the test never asks about.
type anySession struct {
	Store
	Session
}

func (anySession) ID() string { return "" }

func (s anySession) CreateSession(_ context.Context, ttl time.Duration) (Session, time.Duration, error) {
	return s, ttl, nil
}

func TestTimeOutsReuseKeysOnceTheirSessionsHaveEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const ttl = 2 * time.Second
		p, lastUsed := NewPool(anySession{}), map[string]time.Time{}
		for i := range 1000 {
			claims := []backend.Claim{{Name: "x", Details: backend.Details{ID: strconv.Itoa(i), TTL: ttl}}}
			p.Acquire(t.Context(), claims, func(int, backend.Standing, error) {},
				func(_ context.Context, _ string, claims []backend.Claim, _ backend.Report[backend.Standing]) error {
					key := p.KeyOf(&claims[0])
					if since := time.Since(lastUsed[key]); since < 2*ttl {
						t.Fatalf("%s is used again after %v, when a late request could still make it", key, since)
					}
					lastUsed[key] = time.Now()
					return errors.New("no answer")
				})
			time.Sleep(time.Second)
		}
		if len(lastUsed) > 10 {
			t.Errorf("%d keys were used", len(lastUsed))
		}
	})
}
