package layout

import "strings"

// Reserved starts the names that anylock keeps for its own use in the store.
// A user's name that starts with it gets it twice.
const Reserved = "\x00"

// OncePrefix turns a key of Once's into a name in the store.
const OncePrefix = Reserved + "o"

// LockName returns the store's name for a user's lock.
func LockName(name string) string {
	if strings.HasPrefix(name, Reserved) {
		return Reserved + name
	}
	return name
}

// UserName returns the lock or the key of Once's that a name in the store stands for, unless it is one of anylock's own.
func UserName(stored string) (name string, once, ok bool) {
	if key, once := strings.CutPrefix(stored, OncePrefix); once {
		return key, true, true
	}
	name, escaped := strings.CutPrefix(stored, Reserved)
	return name, false, !escaped || strings.HasPrefix(name, Reserved)
}
