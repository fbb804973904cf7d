package conformance

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

func newNamespace() string { return "check-" + strings.ToLower(rand.Text()[:10]) }

// prepareNamespace puts the trial's namespace inside the URL's, where the account
// has its rights, and arranges for its removal.
func (t *trial) prepareNamespace() {
	if t.store.URL != "" {
		t.namespace = t.place(t.store.URL).parent + t.namespace
	}
	t.purgeLater(t.namespace)
}

func (t *trial) purgeLater(namespace string) {
	t.cleanup(func() {
		a, hangUp := t.openAuditor(namespace)
		defer hangUp()
		audit(a, func(ctx context.Context) {
			// Purge's own connection is new, and the servers may just have come back.
			for err := a.Purge(ctx); err != nil; err = a.Purge(ctx) {
				t.expect(ctx.Err() == nil, "removing the namespace %s: %v", namespace, err)
				time.Sleep(100 * time.Millisecond)
			}
		})
	})
}

// openAuditor connects to a namespace. The Auditor is nil if the driver is none.
func (t *trial) openAuditor(namespace string) (_ backend.Auditor, hangUp func()) {
	conn, err := t.backend(t.store.URL).Connect(backend.Settings{Namespace: namespace, TTL: longTTL, Timeout: timeout})
	t.ok(err)
	a, _ := conn.(backend.Auditor)
	return a, sync.OnceFunc(func() {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		_ = conn.Close(ctx)
	})
}

// audit does nothing if a is nil.
func audit(a backend.Auditor, do func(context.Context)) {
	ctx, cancel := context.WithTimeout(context.Background(), 6*slack)
	defer cancel()
	if a != nil {
		do(ctx)
	}
}

// clean checks that the store soon has nothing of the trial's.
func (t *trial) clean(c *anylock.Client) {
	t.nothingListed(c)
	t.noResidue()
}

func (t *trial) nothingListed(c *anylock.Client) {
	t.eventually(2*slack, func() error {
		for s, err := range c.List(t.ctx, "") {
			return errors.Join(err, fmt.Errorf("%q is still listed", s.Name))
		}
		return nil
	})
}

// noResidue is the part of clean that needs no client.
func (t *trial) noResidue() {
	a, hangUp := t.openAuditor(t.namespace)
	defer hangUp()
	t.noResidueFor(a)
}

func (t *trial) noResidueFor(a backend.Auditor) {
	audit(a, func(ctx context.Context) {
		t.eventually(4*slack, func() error {
			left, err := a.Residue(ctx)
			if len(left) > 0 {
				return fmt.Errorf("%d things are left in the store, such as %q", len(left), left[0])
			}
			return err
		})
	})
}
