package cas

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/cashooks"
)

const keyStart = "anylock-cas."

type kit Config

// A conn is one client's use of a store.
type conn struct {
	config    Config
	machine   cashooks.Machine
	namespace string
	prefix    string
	link      *link
	clock     *clock
	tasks     *tasks
	floor     *slot

	mu      sync.Mutex       // also guards the slots
	slots   map[string]*slot // by name
	claimed int              // the slots in which this conn has claims
	watches int
	janitor janitor
}

var _ interface {
	backend.Recorder
	backend.Archive
	backend.Auditor
} = (*conn)(nil)

func (k kit) Connect(s backend.Settings) (backend.Conn, error) {
	return k.ConnectOn(cashooks.Real{}, s)
}

// ConnectOn implements cashooks.Backend.
func (k kit) ConnectOn(machine cashooks.Machine, s backend.Settings) (backend.Conn, error) {
	if k.Name == "" || k.Open == nil || k.Skew <= 0 || k.Requests < 0 || k.MaxNames < 0 {
		return nil, fmt.Errorf("%w: a cas.Config needs a Name, an Open and a positive Skew, and no negative limit", backend.ErrInvalid)
	}
	k.Requests, k.MaxNames = cmp.Or(k.Requests, 16), cmp.Or(k.MaxNames, 2500)
	c := &conn{config: Config(k), machine: machine, namespace: s.Namespace, prefix: prefixOf(s.Namespace),
		tasks: newTasks(cmp.Or(s.Timeout, 3*time.Second)), slots: map[string]*slot{}, janitor: janitor{tombs: map[string]tomb{}, turn: make(chan struct{}, 1)}}
	c.link = newLink(machine, c.tasks, k.Requests, func(ctx context.Context) (Store, error) { return k.Open(ctx, c.prefix) })
	c.clock = &clock{machine: machine, link: c.link, tasks: c.tasks}
	c.floor = newSlot("", c.prefix+strings.Repeat("0", 40))
	return c, nil
}

// OpenStore lets the conformance suite test a driver's own methods.
func (k kit) OpenStore(ctx context.Context, namespace string) (_ Store, prefix string, err error) {
	prefix = prefixOf(namespace)
	s, err := k.Open(ctx, prefix)
	return s, prefix, err
}

func prefixOf(namespace string) string { return keyStart + digest(namespace)[:20] + "." }

func digest(text string) string { return fmt.Sprintf("%.20x", sha256.Sum256([]byte(text))) }

func (c *conn) keyOf(name string) string {
	if c.config.PlainKey != nil {
		if key := c.config.PlainKey(c.namespace, name); key != "" && isPlain(key) {
			return key
		}
	}
	return c.prefix + digest(name)
}

func isPlain(key string) bool { return !strings.HasPrefix(key, keyStart) }

func (c *conn) Info() backend.Info { return backend.Info{Name: c.config.Name, OrdersClaims: true} }

func (c *conn) Ping(ctx context.Context) error {
	if _, err := c.link.read(ctx, usual, c.floor.key, recent); err != nil {
		return err
	}
	_, err := c.clock.read(ctx)
	return err
}

func (c *conn) Classify(err error) error {
	switch {
	case errors.Is(err, backend.ErrInvalid):
		return backend.ErrInvalid
	case errors.Is(err, backend.ErrDenied):
		return backend.ErrDenied
	}
	return backend.ErrUnavailable
}

func (c *conn) Close(ctx context.Context) error {
	c.tidyLast(ctx)
	c.tasks.stop(ctx)
	return c.link.close(ctx)
}
