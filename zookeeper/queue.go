package zookeeper

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/queue"
)

// A claim is the ephemeral znode <name>/_c_<ID>-lock-<sequence>, as Curator and
// zk.Lock name theirs. Its Seq is the zxid that made it.

func childPrefix(id string) string { return "_c_" + id + "-lock-" }

// maxSequenceLength is that of a sequence that has wrapped, with its minus sign.
const maxSequenceLength = 11

// pathLength is at least the length of a claim's path.
func (c *conn) pathLength(cl *backend.Claim) int {
	return len(c.dir(cl.Name)) + 1 + len(childPrefix(cl.ID)) + maxSequenceLength
}

// maxOperationBytes is at least the size of an operation on any claim's path, without
// data or an ACL. Each byte of a name may be escaped as three.
func (c *conn) maxOperationBytes() int { return len(c.root) + 3*backend.MaxName + 128 }

// parseChild gives a sequence of -1 if there is none, or it has wrapped.
func parseChild(child string) (id string, sequence int64) {
	head, tail, ok := strings.Cut(child, "-lock-")
	id, protected := strings.CutPrefix(head, "_c_")
	if !ok || !protected || id == "" {
		return child, -1
	}
	// Some servers stay at the last sequence rather than wrap.
	if n, err := strconv.ParseInt(tail, 10, 32); err == nil && n >= 0 && n < 1<<31-1 {
		return id, n
	}
	return id, -1
}

func refOf(child string, zxid int64) string { return child + " " + strconv.FormatInt(zxid, 10) }

func parseRef(cl *backend.Claim) (child string, zxid int64) {
	child, digits, _ := strings.Cut(cl.Ref, " ")
	zxid, _ = strconv.ParseInt(digits, 10, 64)
	return child, zxid
}

func (c *conn) path(cl *backend.Claim) string {
	child, _ := parseRef(cl)
	return c.dir(cl.Name) + "/" + child
}

// read returns the entries of those children that still exist, by name.
func (s *session) read(ctx context.Context, dir string, children []string) (map[string]backend.Entry, error) {
	var mu sync.Mutex
	entries := map[string]backend.Entry{}
	return entries, each(len(children), func(i int) error {
		n, err := s.get(ctx, dir+"/"+children[i])
		if n.stat != nil {
			id, _ := parseChild(children[i])
			mu.Lock()
			defer mu.Unlock()
			entries[children[i]] = backend.Entry{Details: layout.ParseRecord(id, n.data), Seq: n.stat.Czxid}
		}
		return err
	})
}

// order lists a lock's children, oldest first.
func (s *session) order(ctx context.Context, dir string) ([]queue.Listed, error) {
	type ranked struct {
		queue.Listed
		rank int64
	}
	children, err := s.children(ctx, dir)
	all, regular := make([]ranked, len(children)), true
	for i, child := range children {
		all[i].Key = child
		all[i].ID, all[i].rank = parseChild(child)
		regular = regular && all[i].rank >= 0
	}
	if !regular && err == nil {
		var entries map[string]backend.Entry
		entries, err = s.read(ctx, dir, children)
		for i := range all {
			all[i].rank = entries[all[i].Key].Seq
		}
		all = slices.DeleteFunc(all, func(r ranked) bool { return r.rank == 0 })
	}
	slices.SortFunc(all, func(a, b ranked) int {
		if a.rank != b.rank {
			return cmp.Compare(a.rank, b.rank)
		}
		return cmp.Compare(a.ID, b.ID)
	})
	listed := make([]queue.Listed, len(all))
	for i := range all {
		listed[i] = all[i].Listed
	}
	return listed, err
}

// limits remembers claims' limits, which never change, so that n readers
// cost n reads and not n².
type limits struct {
	mu        sync.Mutex
	byChild   map[string]int
	lastQueue int // its length
}

// maxLimits bounds the limits that are remembered beyond those of the queue in hand.
const maxLimits = 4096

// note remembers the limit of one of the client's own claims, which then need not be read back.
func (l *limits) note(child string, limit int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byChild == nil || len(l.byChild) > maxLimits+l.lastQueue {
		l.byChild = map[string]int{}
	}
	l.byChild[child] = limit
}

func (l *limits) forget(child string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.byChild, child)
}

// limitsOf gives 0 for a child that has gone.
func (c *conn) limitsOf(ctx context.Context, s *session, dir string, children []queue.Listed) ([]int, error) {
	l, found := &c.limits, make([]int, len(children))
	var unknown []string
	l.mu.Lock()
	l.lastQueue = len(children)
	for i, child := range children {
		if found[i] = l.byChild[child.Key]; found[i] == 0 {
			unknown = append(unknown, child.Key)
		}
	}
	l.mu.Unlock()
	entries, err := s.read(ctx, dir, unknown)
	for i, child := range children {
		if e, ok := entries[child.Key]; ok {
			found[i] = e.Limit
			l.note(child.Key, e.Limit)
		}
	}
	return found, err
}

// maxFront is the most znodes that are cheaper to read one by one than a long queue is to list.
const maxFront = 16

// front returns a lock's children in order, at least up to the last of some claims on it.
func (c *conn) front(ctx context.Context, s *session, claims []backend.Claim) ([]queue.Listed, error) {
	name := claims[0].Name
	known := c.listings.Front(name, claims, maxFront)
	if known == nil {
		all, err := s.order(ctx, c.dir(name))
		if err == nil {
			c.listings.Note(name, slices.Clone(all))
		}
		return all, err
	}
	children := make([]string, len(known))
	for i := range known {
		children[i] = known[i].Key
	}
	found, err := s.read(ctx, c.dir(name), children)
	return slices.DeleteFunc(known, func(child queue.Listed) bool {
		_, there := found[child.Key]
		if !there && err == nil {
			c.listings.Drop(name, child)
		}
		return !there
	}), err
}

// ahead returns a lock's queue up to the last of some claims on it, with each child's name as its ID.
func (c *conn) ahead(ctx context.Context, s *session, claims []backend.Claim) ([]backend.Entry, error) {
	children, err := c.front(ctx, s, claims)
	if err != nil {
		return nil, err
	}
	end, endOfSharers := 0, 0
	for i := range claims {
		own, _ := parseRef(&claims[i])
		after := slices.IndexFunc(children, func(child queue.Listed) bool { return child.Key == own }) + 1
		if end = max(end, after); claims[i].Limit > 1 {
			endOfSharers = max(endOfSharers, after)
		}
	}
	// An exclusive claim needs no limits: anything ahead is in its way.
	limits, err := c.limitsOf(ctx, s, c.dir(claims[0].Name), children[:endOfSharers])
	entries := make([]backend.Entry, 0, end)
	for i, limit := range append(limits, slices.Repeat([]int{1}, end-endOfSharers)...) {
		if limit > 0 {
			entries = append(entries, backend.Entry{Details: backend.Details{ID: children[i].Key, Limit: limit}})
		}
	}
	backend.Grant(entries)
	return entries, err
}

// nearFront is the furthest position from which a claim readies itself for a grant with no request.
const nearFront = 8

// standing gives no Ahead. It would be wrong without the limits, and a claim with a Wait does not need it.
func (c *conn) standing(s *session, cl *backend.Claim, entries []backend.Entry) backend.Standing {
	own, zxid := parseRef(cl)
	at := queue.Index(entries, own)
	switch {
	case at < 0:
		return backend.Standing{}
	case entries[at].Granted:
		return c.granted(cl)
	}
	var blockers []string
	for _, i := range queue.Blockers(entries, at) {
		blockers = append(blockers, entries[i].ID)
	}
	if cl.Limit == 1 && at > 1 && at <= nearFront { // It looks again when it may be second.
		blockers = append(blockers, entries[at-2].ID)
	}
	dir, id := c.dir(cl.Name), cl.ID
	return backend.Standing{State: backend.Waiting, Ref: cl.Ref, Order: zxid, Wait: func(ctx context.Context) (int64, error) {
		if at > 1 {
			return 0, s.awaitChange(ctx, dir, blockers)
		}
		if granted, err := s.awaitSuccession(ctx, dir+"/"+blockers[0], dir+"/"+own); !granted {
			return 0, err
		}
		c.pool.noteGrant(id)
		return zxid, nil
	}}
}

// Check reads through each claim's own session, since the server of another may not have its znode yet.
func (c *conn) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	type key struct {
		session *session
		name    string
	}
	parts := batch.Split(claims, report, func(cl *backend.Claim) key { return key{c.pool.sessionOf(cl), cl.Name} })
	batch.Run(parts, maxParallel, func(k key, claims []backend.Claim, report backend.Report[backend.Standing]) error {
		entries, err := c.ahead(ctx, k.session, claims)
		if err != nil {
			return err
		}
		for i := range claims {
			report(i, c.standing(k.session, &claims[i], entries), nil)
		}
		return nil
	})
	return nil
}

func (c *conn) Inspect(ctx context.Context, names []string, report backend.Report[[]backend.Entry]) error {
	if err := c.sync(ctx); err != nil {
		return err
	}
	return each(len(names), func(i int) error {
		dir := c.dir(names[i])
		children, err := c.children(ctx, dir)
		if err != nil {
			return err
		}
		found, err := c.read(ctx, dir, children)
		var entries []backend.Entry
		for _, e := range found {
			entries = append(entries, e)
		}
		report(i, queue.Order(entries), err)
		return nil
	})
}
