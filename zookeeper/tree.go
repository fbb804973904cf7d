package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/internal/background"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/secret"
)

// idleTime is how long a lock's znode is kept after its use, in case of another.
const idleTime = time.Second

// A tree makes and removes the znodes above the claims.
type tree struct {
	*session
	// hidesOthers is set if the root has digest accounts that new znodes leave out.
	hidesOthers atomic.Bool

	mu      sync.Mutex
	acl     []zk.ACL         // nil until the root is known to exist
	aclFor  secret.Login     // the credentials with which acl was read
	used    map[string]usage // by path: the locks' znodes that most likely exist
	sweeper background.Task
}

type usage struct {
	at       time.Time
	released bool
}

// dir returns the path of a name's znode.
func (t *tree) dir(name string) string {
	if t.root == "" && name == "zookeeper" { // the server's own
		return "/=7Aookeeper"
	}
	return t.root + "/" + layout.Plain.Escape(name)
}

func (t *tree) nameOf(child string) (string, bool) {
	if t.root == "" && (child == "zookeeper" || child == "=7Aookeeper") {
		return "zookeeper", child != "zookeeper"
	}
	return layout.Plain.Unescape(child)
}

// rights returns the ACL for new znodes, which is the root's. A root that is missing
// is made private to the client's credentials, if it has any.
func (t *tree) rights(ctx context.Context) ([]zk.ACL, error) {
	login, err := t.ensemble.logins.Get(ctx)
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	acl, current := t.acl, t.aclFor == login
	t.mu.Unlock()
	if acl != nil && current {
		return acl, nil
	}
	own := zk.WorldACL(zk.PermAll)
	if login.User != "" {
		own = zk.AuthACL(zk.PermAll)
	}
	acl, err = call(ctx, t.session, func(l *link) ([]zk.ACL, error) {
		acl, _, err := l.client.GetACL(t.top())
		return acl, err
	})
	if errors.Is(err, zk.ErrNoNode) {
		acl, err = own, t.makePath(ctx, t.root, own)
	}
	if err != nil {
		return nil, err
	}
	// The server hides digests from an account without the admin right, so they cannot
	// be copied. The client's own credentials take their place. Entries that cannot share the
	// locks are then left out too, so that they do not read what would otherwise be private.
	hidden := func(a zk.ACL) bool { return a.Scheme == "digest" && strings.HasSuffix(a.ID, ":x") }
	if visible := slices.DeleteFunc(slices.Clone(acl), hidden); len(visible) < len(acl) {
		t.hidesOthers.Store(len(acl)-len(visible) > 1)
		acl = slices.DeleteFunc(visible, func(a zk.ACL) bool { return a.Perms&zk.PermCreate == 0 })
		if login.User != "" {
			acl = append(acl, own...)
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.acl, t.aclFor = acl, login
	return acl, nil
}

// aclBytes is at least the size of an ACL in a request.
func aclBytes(acl []zk.ACL) (n int) {
	for _, a := range acl {
		n += 12 + len(a.Scheme) + len(a.ID)
	}
	return n
}

// explainDenial adds the likely cause to a denial, where accounts share a namespace.
func (t *tree) explainDenial(err error) error {
	if errors.Is(err, zk.ErrNoAuth) && t.hidesOthers.Load() {
		return fmt.Errorf("%w; accounts that share %s each need the admin right on it, or their znodes are private", err, t.top())
	}
	return err
}

// makePath makes a persistent znode and those above it.
func (t *tree) makePath(ctx context.Context, p string, acl []zk.ACL) error {
	create := func() error {
		_, err := call(ctx, t.session, func(l *link) (string, error) { return l.client.Create(p, nil, 0, acl) })
		return ignore(err, zk.ErrNodeExists)
	}
	err := create()
	if errors.Is(err, zk.ErrNoNode) {
		if err = t.makePath(ctx, path.Dir(p), acl); err == nil {
			err = create()
		}
	}
	return err
}

// makeDirs makes the znodes of locks: all of them, or those not lately used. They
// are containers, so the server removes any that a dead client leaves.
func (t *tree) makeDirs(ctx context.Context, dirs []string, acl []zk.ACL, all bool) error {
	var missing []string
	t.mu.Lock()
	for _, dir := range dirs {
		if _, known := t.used[dir]; all || !known {
			missing = append(missing, dir)
		}
		t.used[dir] = usage{at: time.Now()}
	}
	t.mu.Unlock()
	t.sweeper.Within(idleTime)
	return each(len(missing), func(i int) error {
		_, err := call(ctx, t.session, func(l *link) (string, error) {
			return l.client.CreateContainer(missing[i], nil, zk.FlagContainer, acl)
		})
		if errors.Is(err, zk.ErrNoNode) { // the root has been removed; the caller tries again
			return t.makePath(ctx, t.root, acl)
		}
		return ignore(err, zk.ErrNodeExists)
	})
}

func (t *tree) noteRelease(dir string) {
	t.mu.Lock()
	t.used[dir] = usage{time.Now(), true}
	t.mu.Unlock()
	t.sweeper.Within(idleTime)
}

// sweep removes the znodes of locks that have been idle for a time. The server removes
// empty containers too, but only 10,000 a minute.
func (t *tree) sweep(ctx context.Context, idle time.Duration) (again time.Duration) {
	var dirs []string
	t.mu.Lock()
	for dir, u := range t.used {
		if time.Since(u.at) < idle {
			again = idleTime
			continue
		}
		if delete(t.used, dir); u.released {
			dirs = append(dirs, dir)
		}
	}
	t.mu.Unlock()
	_ = each(len(dirs), func(i int) error {
		if ignore(t.delete(ctx, dirs[i], -1), zk.ErrNotEmpty, zk.ErrNoNode, zk.ErrNoAuth) != nil {
			t.noteRelease(dirs[i])
		}
		return nil
	})
	return again
}

func (t *tree) Names(ctx context.Context, prefix, _ string) (names []string, next string, err error) {
	if err := t.sync(ctx); err != nil {
		return nil, "", err
	}
	children, err := t.children(ctx, t.top())
	for _, child := range children {
		if name, ok := t.nameOf(child); ok && strings.HasPrefix(name, prefix) {
			names = append(names, name)
		}
	}
	return names, "", err
}

// below lists all the znodes under one, each after its children.
func (t *tree) below(ctx context.Context, dir string) (paths []string, err error) {
	children, err := t.children(ctx, dir)
	for _, child := range children {
		more, err := t.below(ctx, dir+"/"+child)
		if err != nil {
			return nil, err
		}
		paths = append(append(paths, more...), dir+"/"+child)
	}
	return paths, err
}

func (t *tree) Residue(ctx context.Context) ([]string, error) {
	paths, err := t.below(ctx, t.root)
	return slices.DeleteFunc(paths, func(p string) bool {
		return p == t.root+"/"+layout.Results || p == t.root+"/"+layout.Expiries
	}), err
}

func (t *tree) Purge(ctx context.Context) error {
	if err := t.sync(ctx); err != nil {
		return err
	}
	return t.removeAll(ctx, t.root)
}

// removeAll removes a znode and all below it. A dead client may leave very many empty
// ones, so it removes them at the same time, and lists only those that have children.
func (t *tree) removeAll(ctx context.Context, dir string) error {
	err := t.delete(ctx, dir, -1)
	if errors.Is(err, zk.ErrNotEmpty) {
		var children []string
		if children, err = t.children(ctx, dir); err == nil {
			err = each(len(children), func(i int) error { return t.removeAll(ctx, dir+"/"+children[i]) })
		}
		if err == nil {
			err = t.delete(ctx, dir, -1)
		}
	}
	return ignore(err, zk.ErrNoNode)
}
