package etcd

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/queue"
)

const (
	// nearFront is how close to the front a claim must be to watch its whole queue. It then
	// learns of its grant with no request. Others watch one key, so a release wakes only a few.
	nearFront = 8
	// watchIdleTime is how long a watch is kept for the next wait.
	watchIdleTime = time.Second
	// maxDeletes is how many deletes a watch remembers.
	maxDeletes = 256
)

// watches are shared by waits, and kept between them. etcd serves a watch that starts
// in the past from a slow loop, so each starts at the present.
type watches struct {
	ctx  context.Context
	stop context.CancelFunc

	mu       sync.Mutex
	byPrefix map[string]*watch
}

// A watch follows the deletions of the keys with one prefix. watches.mu guards its fields.
type watch struct {
	users   int
	idle    *time.Timer
	after   int64 // deletes has all those after this revision; 0 until the watch is made
	deletes []deletion
	err     error
	changed chan struct{}
}

type deletion struct {
	key      string
	revision int64
}

func (all *watches) inUse(prefix string) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	w := all.byPrefix[prefix]
	return w != nil && w.users > 0
}

// join returns the watch of a prefix, and starts it if need be.
func (c *conn) join(prefix string) (w *watch, leave func()) {
	all := &c.watches
	all.mu.Lock()
	defer all.mu.Unlock()
	if w = all.byPrefix[prefix]; w == nil {
		ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(c.login.forWatch(all.ctx)))
		w = &watch{changed: make(chan struct{}), idle: time.AfterFunc(watchIdleTime, cancel)}
		all.byPrefix[prefix] = w
		go func() {
			defer cancel()
			c.follow(ctx, prefix, w)
		}()
	}
	w.users++
	w.idle.Stop()
	return w, func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		if w.users--; w.users == 0 {
			w.idle.Reset(watchIdleTime)
		}
	}
}

func (c *conn) follow(ctx context.Context, prefix string, w *watch) {
	update := func(change func()) {
		c.watches.mu.Lock()
		defer c.watches.mu.Unlock()
		change()
		close(w.changed)
		w.changed = make(chan struct{})
	}
	var err error
	for r := range c.client.Watch(ctx, prefix, clientv3.WithPrefix(), clientv3.WithFilterPut(), clientv3.WithCreatedNotify()) {
		if err = r.Err(); err != nil {
			break
		}
		update(func() {
			if w.after == 0 {
				w.after = r.Header.Revision
			}
			for _, e := range r.Events {
				w.deletes = append(w.deletes, deletion{string(e.Kv.Key), e.Kv.ModRevision})
			}
			if extra := len(w.deletes) - maxDeletes; extra > 0 {
				w.after, w.deletes = w.deletes[extra-1].revision, w.deletes[extra:]
			}
		})
	}
	update(func() {
		w.err = errors.Join(errors.New("the watch ended"), err)
		delete(c.watches.byPrefix, prefix)
	})
}

// wait implements backend.Standing.Wait. entries is the queue as it was at revision, up to the
// waiting claim, with each entry's key as its ID. New claims go behind it, so only deletions can
// change where it stands. wait applies those to entries until the claim is granted or gone. A claim
// far from the front watches only the key that blocks it, and is checked when that goes, unless
// its client is watching the whole queue anyway.
func (c *conn) wait(ctx context.Context, dir string, entries []backend.Entry, revision int64) (int64, error) {
	last := len(entries) - 1
	own, prefix := entries[last].ID, dir
	if blockers := queue.Blockers(entries, last); last > nearFront && len(blockers) == 1 && !c.watches.inUse(dir) {
		prefix = entries[blockers[0]].ID
	}
	w, leave := c.join(prefix)
	defer leave()
	for {
		c.watches.mu.Lock()
		after, deletes, changed, err := w.after, w.deletes, w.changed, w.err
		c.watches.mu.Unlock()
		// If the watch began after the queue was read, it may have missed a deletion.
		if err != nil || after > revision {
			return 0, err
		}
		// etcd delivers a transaction's deletions together, so the outcome is a state that the
		// queue really had.
		seen := revision
		for _, d := range deletes {
			if d.revision > seen {
				if prefix != dir {
					return 0, nil
				}
				entries, revision = slices.DeleteFunc(entries, func(e backend.Entry) bool { return e.ID == d.key }), d.revision
			}
		}
		backend.Grant(entries)
		if s := queue.Standing(entries, queue.Index(entries, own)); s.State != backend.Waiting {
			return s.Seq, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return 0, nil
		}
	}
}
