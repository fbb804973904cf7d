package zookeeper

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/anylock/anylock/backend"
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
func (s *session) order(ctx context.Context, dir string) ([]string, error) {
	children, err := s.children(ctx, dir)
	rank, regular := make(map[string]int64, len(children)), true
	for _, child := range children {
		_, rank[child] = parseChild(child)
		regular = regular && rank[child] >= 0
	}
	if !regular && err == nil {
		var entries map[string]backend.Entry
		entries, err = s.read(ctx, dir, children)
		for _, child := range children {
			rank[child] = entries[child].Seq
		}
		children = slices.DeleteFunc(children, func(child string) bool { return rank[child] == 0 })
	}
	slices.SortFunc(children, func(a, b string) int { return cmp.Compare(rank[a], rank[b]) })
	return children, err
}

// limits remembers other claims' limits, which never change, so that n readers
// cost n reads and not n².
type limits struct {
	mu      sync.Mutex
	byChild map[string]int
}

// limitsOf gives 0 for a child that has gone.
func (c *conn) limitsOf(ctx context.Context, s *session, dir string, children []string) ([]int, error) {
	l, found := &c.limits, make([]int, len(children))
	var unknown []string
	l.mu.Lock()
	for i, child := range children {
		if found[i] = l.byChild[child]; found[i] == 0 {
			unknown = append(unknown, child)
		}
	}
	l.mu.Unlock()
	entries, err := s.read(ctx, dir, unknown)

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byChild == nil || len(l.byChild) > 4096+len(children) {
		l.byChild = map[string]int{}
	}
	for i, child := range children {
		if e, ok := entries[child]; ok {
			found[i], l.byChild[child] = e.Limit, e.Limit
		}
	}
	return found, err
}

// standing reads through the claim's own session, since the server of another may not
// have its znode yet.
func (c *conn) standing(ctx context.Context, cl *backend.Claim) (backend.Standing, error) {
	dir, owner := c.dir(cl.Name), c.pool.sessionOf(cl)
	own, zxid := parseRef(cl)
	children, err := owner.order(ctx, dir)
	at := slices.Index(children, own)
	if err != nil || at < 0 {
		return backend.Standing{}, err
	}
	// An exclusive claim needs no limits: anything ahead is in its way.
	limits := slices.Repeat([]int{1}, at)
	if cl.Limit > 1 {
		if limits, err = c.limitsOf(ctx, owner, dir, children[:at]); err != nil {
			return backend.Standing{}, err
		}
	}
	var entries []backend.Entry
	for i, limit := range append(limits, cl.Limit) {
		if limit > 0 {
			entries = append(entries, backend.Entry{Details: backend.Details{ID: children[i], Limit: limit}, Seq: zxid})
		}
	}
	backend.Grant(entries)
	s := queue.Standing(entries, len(entries)-1)
	s.Ahead = 0 // It would be wrong without the limits, and a claim with a Wait does not need it.
	if s.Ref = cl.Ref; s.State == backend.Granted {
		c.pool.noteGrant(cl.ID)
	} else {
		var blockers []string
		for _, i := range queue.Blockers(entries, len(entries)-1) {
			blockers = append(blockers, entries[i].ID)
		}
		s.Wait = func(ctx context.Context) (int64, error) { return 0, owner.awaitChange(ctx, dir, blockers) }
	}
	return s, nil
}

func (c *conn) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return each(len(claims), func(i int) error {
		s, err := c.standing(ctx, &claims[i])
		report(i, s, err)
		return nil
	})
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
