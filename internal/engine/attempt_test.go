package engine

import (
	"testing"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/pace"
)

func TestAShedCallIsNotRetriedAtOnce(t *testing.T) {
	pauseAfter := func(failure error) time.Duration {
		e := New(epoch, Config{Timeout: time.Minute, NewID: func() string { return "id" }, Backoff: pace.Backoff})
		k := &Call{Key: "a", Lease: &Lease{}, Options: Options{Limit: 1, TTL: time.Minute}}
		e.Acquire(epoch, k)
		e.OnReply(epoch, e.Effects.Send[0], Reply{Err: failure})
		return e.dueAt(&k.timer).Sub(epoch)
	}
	if shed, broken := pauseAfter(ErrUnsent), pauseAfter(backend.ErrUnavailable); shed < 100*time.Millisecond || broken > 10*time.Millisecond {
		t.Errorf("a call pauses for %v after it was shed, and for %v after another failure", shed, broken)
	}
}
