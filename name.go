package anylock

import (
	"strings"

	"github.com/anylock/anylock/backend"
)

// reserved starts the names that anylock keeps for its own use in the store.
// A user's name that starts with it gets it twice.
const reserved = "\x00"

// oncePrefix turns a key of Once's into a name in the store.
const oncePrefix = reserved + "o"

const maxName = backend.MaxName - len(oncePrefix)

func keyOf(name string) string {
	if strings.HasPrefix(name, reserved) {
		return reserved + name
	}
	return name
}

// nameOf undoes keyOf, unless key is one of anylock's own.
func nameOf(key string) (string, bool) {
	name, escaped := strings.CutPrefix(key, reserved)
	return name, !escaped || strings.HasPrefix(name, reserved)
}

func checkName(name string) error {
	if name == "" || len(name) > maxName {
		return invalid("a name must be 1 to %d bytes, not %d", maxName, len(name))
	}
	return nil
}

// checkLockName is checkName, and enforces names=plain. Once's keys meet no other library's.
func (c *Client) checkLockName(name string) error {
	if err := checkName(name); err != nil || c.alphabet == nil || c.alphabet.Escape(name) == name {
		return err
	}
	return invalid("with names=plain a name may have only letters, digits and any of %q; anylock escapes other characters, "+
		"so its key would not be the one that other libraries lock", "_-"+*c.alphabet)
}
