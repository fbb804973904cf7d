package redlock

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/background"
	"github.com/anylock/anylock/internal/redisq"
)

const repeatEvery = 100 * time.Millisecond

// maxMissed bounds the releases that are kept for one server. The first are kept, since
// later ones are mostly of claims that the server never had.
const maxMissed = 4096

// missedReleases repeats the releases that one server did not get. A majority is enough to
// free a lock, but a server that restarts with its data still has the claim. After a rolling
// restart every server would have one, and the lock would stay taken for a TTL.
type missedReleases struct {
	server   redisq.Server
	timeout  time.Duration
	repeater background.Task

	mu       sync.Mutex
	releases []missedRelease
}

type missedRelease struct {
	call    *redisq.Call
	expires time.Time // by when its claims are gone anyway
}

func newMissedReleases(server redisq.Server, timeout time.Duration) *missedReleases {
	m := &missedReleases{server: server, timeout: timeout}
	m.repeater.Do = m.repeat
	return m
}

func worthRepeating(err error) bool {
	return err != nil && errors.Is(redisq.Classify(err), backend.ErrUnavailable)
}

func (m *missedReleases) add(call *redisq.Call, ttl time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.releases) < maxMissed {
		m.releases = append(m.releases, missedRelease{call, time.Now().Add(ttl)})
		m.repeater.Within(repeatEvery)
	}
}

func (m *missedReleases) repeat(ctx context.Context) (again time.Duration) {
	for calls := m.oldest(); len(calls) > 0; calls = m.oldest() {
		attempt, cancel := context.WithTimeout(ctx, m.timeout)
		results := m.server.Run(attempt, calls, 0)
		cancel()
		if failed := slices.IndexFunc(results, func(r redisq.Result) bool { return worthRepeating(r.Err) }); failed >= 0 {
			m.drop(failed)
			return repeatEvery
		}
		m.drop(len(calls))
	}
	return 0
}

func (m *missedReleases) oldest() (calls []*redisq.Call) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, r := range m.releases[:min(len(m.releases), backend.MaxBatch)] {
		calls = append(calls, r.call)
	}
	return calls
}

// drop forgets the first n releases and those that have expired.
func (m *missedReleases) drop(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	m.releases = slices.DeleteFunc(slices.Delete(m.releases, 0, n), func(r missedRelease) bool { return now.After(r.expires) })
}
