package consul

import (
	"context"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/pace"
)

// longestWatch bounds the harm of a blocking query on an agent that has frozen.
const longestWatch = 10 * time.Second

// lockDelayPoll is long because the leader logs a warning for each key that is tried.
const lockDelayPoll = 250 * time.Millisecond

// waiting is the standing of a claim that waits for one of blockers to change.
// ahead is as in backend.Standing, and delayed says that its queue has abandoned claims.
func (c *conn) waiting(cl *backend.Claim, seq int64, ahead int, head, delayed bool, blockers []*api.KVPair) backend.Standing {
	r, dir, since := ref{place: inQueue, index: uint64(seq)}, c.dir(cl.Name), cl.Since
	switch {
	case delayed: // the end of a lock delay changes no key, so it wakes nobody
		return backend.Standing{State: backend.Waiting, Ref: r.String(), Poll: lockDelayPoll, Ahead: ahead}
	case c.noURLs.Load(): // a transaction cannot block
		return backend.Standing{State: backend.Waiting, Ref: r.String(), Ahead: ahead}
	}
	// A claim at the head checks by trying to take the main key. That is a write, which
	// pays after a wake-up but would be wasted on most of the polls above.
	if head {
		r.place = atHead
	}
	return backend.Standing{State: backend.Waiting, Ref: r.String(), Wait: func(ctx context.Context) (int64, error) {
		if !c.watches.TryAcquire(1) {
			pace.Sleep(ctx, pace.Align(min(max(time.Since(since)/4, 10*time.Millisecond), 2*time.Second)), nil)
			return 0, nil
		}
		defer c.watches.Release(1)
		ctx, cancel := context.WithTimeout(ctx, longestWatch)
		defer cancel()
		var err error
		if len(blockers) == 1 {
			err = c.awaitChange(ctx, blockers[0])
		} else {
			err = c.awaitDeparture(ctx, dir, blockers)
		}
		c.noteRefusedURL(err)
		return 0, err
	}}
}

// blockAt asks the leader. A follower may not have seen the key yet, and since Consul
// 1.10.9 a query that finds a key missing before and after a change goes on blocking.
func blockAt(ctx context.Context, index uint64) *api.QueryOptions {
	return (&api.QueryOptions{WaitIndex: index, WaitTime: longestWatch}).WithContext(ctx)
}

func (c *conn) awaitChange(ctx context.Context, kv *api.KVPair) error {
	_, _, err := c.client.KV().Get(kv.Key, blockAt(ctx, kv.ModifyIndex))
	return err
}

func (c *conn) awaitDeparture(ctx context.Context, dir string, blockers []*api.KVPair) error {
	for index := blockers[len(blockers)-1].ModifyIndex; ; {
		now, meta, err := c.client.KV().List(dir, blockAt(ctx, index))
		if err != nil || meta.LastIndex <= index {
			return err
		}
		made := map[string]uint64{} // a later claim may have a blocker's key
		for _, kv := range now {
			if kv.Session != "" {
				made[kv.Key] = kv.CreateIndex
			}
		}
		for _, kv := range blockers {
			if made[kv.Key] != kv.CreateIndex {
				return nil
			}
		}
		index = meta.LastIndex
	}
}
