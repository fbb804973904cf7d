package anylock

import (
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/layout"
)

const maxName = backend.MaxName - len(layout.OncePrefix)

// A nameKind tells the names of locks from the keys of Once.
type nameKind bool

const lockNames, onceKeys nameKind = false, true

// inStore returns a name, or a prefix, as the store knows it.
func (k nameKind) inStore(name string) string {
	if k == onceKeys {
		return layout.OncePrefix + name
	}
	return layout.LockName(name)
}

func (c *Client) checkNameOf(k nameKind, name string) error {
	if k == onceKeys {
		return checkName(name)
	}
	return c.checkLockName(name)
}

func checkName(name string) error {
	if name == "" || len(name) > maxName {
		return invalid("a name must be 1 to %d bytes, not %d", maxName, len(name))
	}
	return nil
}

// checkLockName is checkName, and enforces names=plain. Once's keys meet no other library's.
func (c *Client) checkLockName(name string) error {
	if err := checkName(name); err != nil || c.checkPlain == nil {
		return err
	}
	if err := c.checkPlain(c.place.namespace, name); err != nil {
		return invalid("with names=plain %v", err)
	}
	return nil
}
