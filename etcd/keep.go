package etcd

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/singleflight"
)

const (
	// minWriteTime is the least time that is allowed for a result to reach the store.
	minWriteTime = 250 * time.Millisecond
	// maxResultLeases bounds the leases that a client remembers.
	maxResultLeases = 4096
	// maxResultsPerLease keeps writes cheap. With authentication, the server checks the
	// account's right to every key of a lease before it adds another.
	maxResultsPerLease = 1024
)

// resultLeases are the leases that results are on. They are never renewed, and last a
// little longer than a result must, so that all results which end near the same time
// can share one.
type resultLeases struct {
	lastWriteTime atomic.Int64
	granting      singleflight.Group

	mu  sync.Mutex
	all []resultLease // in order of expires
}

type resultLease struct {
	id      clientv3.LeaseID
	expires time.Time // the lease lasts at least until then
	asked   time.Time // the expiry asked for, which is earlier if the server raised the TTL to its minimum
	results int
}

// sharingTime is for how long one lease takes new results with a given keep. A client
// thus has at most about 1,440 leases for that keep, unless they fill up.
func sharingTime(keep time.Duration) time.Duration {
	return max(minWriteTime, min(keep/32, time.Minute), keep/1440)
}

// leaseFor returns a lease that most likely lasts for keep after the next write.
func (c *conn) leaseFor(ctx context.Context, keep time.Duration) (resultLease, error) {
	r := &c.resultLeases
	least := keep + max(minWriteTime, 2*time.Duration(r.lastWriteTime.Load()))
	ttl := (least + sharingTime(keep) + time.Second - 1).Truncate(time.Second)
	if l, ok := r.find(least, ttl); ok {
		return l, nil
	}
	var l resultLease
	granted := r.granting.DoChan(ttl.String(), func() (any, error) {
		sent := time.Now()
		id, applied, err := c.grant(ctx, ttl)
		l := resultLease{id: id, expires: sent.Add(applied), asked: sent.Add(ttl)}
		if err == nil {
			r.add(l)
		}
		return l, err
	})
	select {
	case result := <-granted:
		l, _ = result.Val.(resultLease)
		return l, result.Err
	case <-ctx.Done():
		return l, ctx.Err()
	}
}

// firstFrom returns the position of the first lease that lasts until t. r.mu must be held.
func (r *resultLeases) firstFrom(t time.Time) int {
	i, _ := slices.BinarySearchFunc(r.all, t, func(l resultLease, t time.Time) int { return l.expires.Compare(t) })
	return i
}

func (r *resultLeases) find(least, most time.Duration) (resultLease, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	if i := r.firstFrom(now.Add(least)); i < len(r.all) && !r.all[i].asked.After(now.Add(most)) {
		r.all[i].results++
		l := r.all[i]
		if l.results == maxResultsPerLease {
			r.all = slices.Delete(r.all, i, i+1)
		}
		return l, true
	}
	return resultLease{}, false
}

func (r *resultLeases) add(l resultLease) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.all = slices.Delete(r.all, 0, max(r.firstFrom(time.Now()), len(r.all)+1-maxResultLeases))
	r.all = slices.Insert(r.all, r.firstFrom(l.expires), l)
}

func (r *resultLeases) remove(id clientv3.LeaseID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.all = slices.DeleteFunc(r.all, func(l resultLease) bool { return l.id == id })
}
