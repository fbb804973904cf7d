package conformance

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

func newNamespace() string { return "check-" + strings.ToLower(rand.Text()[:10]) }

// prepareNamespace puts the trial's namespace inside the URL's, where the account
// has its rights, and arranges for its removal.
func (t *trial) prepareNamespace() {
	_, parent := t.backend(t.store.URL)
	t.namespace = parent + t.namespace
	t.purgeLater(t.namespace)
}

func (t *trial) purgeLater(namespace string) {
	t.cleanup(func() {
		t.audit(namespace, func(ctx context.Context, a backend.Auditor) {
			// Purge's own connection is new, and the servers may just have come back.
			for err := a.Purge(ctx); err != nil; err = a.Purge(ctx) {
				t.expect(ctx.Err() == nil, "removing the namespace %s: %v", namespace, err)
				time.Sleep(100 * time.Millisecond)
			}
		})
	})
}

// audit does nothing if the driver is not an Auditor.
func (t *trial) audit(namespace string, do func(context.Context, backend.Auditor)) {
	ctx, cancel := context.WithTimeout(context.Background(), 6*slack)
	defer cancel()
	b, _ := t.backend(t.store.URL)
	conn, err := b.Connect(backend.Settings{Namespace: namespace, TTL: longTTL, Timeout: timeout})
	t.ok(err)
	defer func() { _ = conn.Close(ctx) }()
	if a, ok := conn.(backend.Auditor); ok {
		do(ctx, a)
	}
}

// clean checks that the store soon has nothing of the trial's.
func (t *trial) clean(c *anylock.Client) {
	t.eventually(2*slack, func() error {
		for s, err := range c.List(t.ctx, "") {
			return errors.Join(err, fmt.Errorf("%q is still listed", s.Name))
		}
		return nil
	})
	t.noResidue()
}

// noResidue is the part of clean that needs no client.
func (t *trial) noResidue() {
	t.audit(t.namespace, func(ctx context.Context, a backend.Auditor) {
		t.eventually(4*slack, func() error {
			left, err := a.Residue(ctx)
			if len(left) > 0 {
				return fmt.Errorf("%d things are left in the store, such as %q", len(left), left[0])
			}
			return err
		})
	})
}
