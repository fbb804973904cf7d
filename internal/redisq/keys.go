// Package redisq keeps lock queues on one Redis server. The drivers redis and
// redlock are built on it.
package redisq

import (
	"crypto/rand"
	"encoding/hex"

	"github.com/anylock/anylock/internal/layout"
)

// Keys names what one client keeps in Redis. The scripts derive the side keys in
// the same way.
type Keys struct {
	prefix, client string
}

// NewKeys returns the Keys of a new client.
func NewKeys(namespace string) Keys {
	var id [8]byte
	_, _ = rand.Read(id[:]) // never fails
	return Keys{prefix: layout.Prefix(namespace, ":"), client: hex.EncodeToString(id[:])}
}

// Lock returns a name's main key. It has no braces, so it serves as the hash tag
// of its side keys.
func (k Keys) Lock(name string) string { return k.prefix + layout.Redis.Escape(name) }

// Counter returns the key of the counter, which a cluster has for each slot.
func (k Keys) Counter() string { return k.prefix + "=seq" }

func (k Keys) side(kind, lock string) string { return k.prefix + "=" + kind + "{" + lock + "}" }

func (k Keys) channel() string { return k.prefix + "=wake:" + k.client }
