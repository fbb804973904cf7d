package consul

import (
	"context"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/pace"
	"github.com/anylock/anylock/internal/queue"
)

// longestWatch bounds the harm of a blocking query on an agent that has frozen.
const longestWatch = 10 * time.Second

// slowestPoll is how often a claim looks that no watch is sure to wake.
const slowestPoll = 2 * time.Second

// lockDelayPoll is long because the leader logs a warning for each key that is tried.
const lockDelayPoll = 250 * time.Millisecond

// watchersPerName is how many of a client's claims in a long queue watch, before the rest poll.
const watchersPerName = 4

// polling is the standing of a claim that waits with no Wait.
func polling(seq int64, ahead int) backend.Standing {
	return backend.Standing{State: backend.Waiting, Ref: ref{place: inQueue, index: uint64(seq)}.String(), Order: seq, Ahead: ahead}
}

// behind is the standing of the claim that waits at a position of a view.
func (c *conn) behind(cl *backend.Claim, v *view, at int) backend.Standing {
	entries, keys := v.entries()
	s := polling(entries[at].Seq, queue.Standing(entries, at).Ahead)
	if first := entries[0]; first.Limit == 1 && keys[first.ID] != v.main {
		s.Ahead++ // An exclusive claim waits until it has the main key, even if it is first.
	}
	var blockers []*api.KVPair
	for _, j := range queue.Blockers(entries, at) {
		blockers = append(blockers, keys[entries[j].ID])
	}
	switch {
	case v.hasAbandoned(): // the end of a lock delay changes no key, so it wakes nobody
		s.Poll = lockDelayPoll
	case v.long && at < maxFront && (len(blockers) > 1 || c.ownAmong(entries[:at]) >= watchersPerName):
		// A poll reads only the front. A watch of several keys would get the whole queue at each change.
	case v.long && len(blockers) > 1:
		// The claim looks again when it is near the front. This key may stay while others go, though.
		s = c.watching(cl, s.Order, s.Ahead, false, []*api.KVPair{keys[entries[at-maxFront/2].ID]}, slowestPoll)
	default:
		s = c.watching(cl, s.Order, s.Ahead, cl.Limit == 1 && at == 1 && blockers[0] == v.main, blockers, longestWatch)
	}
	return s
}

func (c *conn) ownAmong(entries []backend.Entry) (n int) {
	for i := range entries {
		if c.pool.SessionOf(&backend.Claim{Details: entries[i].Details}) != "" {
			n++
		}
	}
	return n
}

// watching is the standing of a claim that waits for one of blockers to change, up to a limit.
func (c *conn) watching(cl *backend.Claim, seq int64, ahead int, head bool, blockers []*api.KVPair, limit time.Duration) backend.Standing {
	if c.noURLs.Load() { // a transaction cannot block
		return polling(seq, ahead)
	}
	r, dir, since := ref{place: inQueue, index: uint64(seq)}, c.dir(cl.Name), cl.Since
	// A claim at the head checks by trying to take the main key. That is a write, which
	// pays after a wake-up but would be wasted on most polls.
	if head {
		r.place = atHead
	}
	return backend.Standing{State: backend.Waiting, Ref: r.String(), Order: seq, Wait: func(ctx context.Context) (int64, error) {
		if !c.watches.TryAcquire(1) {
			pace.Sleep(ctx, pace.Align(min(max(time.Since(since)/4, 10*time.Millisecond), slowestPoll)), nil)
			return 0, nil
		}
		defer c.watches.Release(1)
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		var err error
		if len(blockers) == 1 {
			err = c.awaitChange(ctx, blockers[0])
		} else {
			err = c.awaitDeparture(ctx, dir, blockers)
		}
		if c.noteRefusedURL(err); ctx.Err() != nil {
			return 0, nil
		}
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
