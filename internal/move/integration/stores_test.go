//go:build unix

package integration

import (
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/memory"
)

func init() { logging.Disable() }

type store struct {
	url string
	cut func(time.Duration) // makes it silent for all clients
}

func startStore(t *testing.T, kind string) *store {
	switch kind {
	case "memory":
		name := rand.Text()
		return &store{"mem://" + name, func(d time.Duration) {
			memory.Named(name).SetDown(true)
			time.Sleep(d)
			memory.Named(name).SetDown(false)
		}}
	case "file": // It has no link to cut.
		return &store{"file://" + t.TempDir() + "?timeout=20", func(time.Duration) {}}
	case "raft":
		address := servers.Addresses(t, 1)[0]
		storetest.Open(t, fmt.Sprintf("raft://%s?peers=%[1]s&dir=%s", address, t.TempDir()))
		return relayed(t, func(via ...string) string { return "raft://" + via[0] }, address)
	}
	s := servers.Need(t, servers.Kind(kind), servers.Options{})
	return relayed(t, s.URLVia, s.Addrs()...)
}

func relayed(t *testing.T, urlVia func(...string) string, addrs ...string) *store {
	relays, via := storetest.Relays(t, addrs...)
	return &store{storetest.With(urlVia(via...), "timeout=20"), func(d time.Duration) {
		for _, r := range relays {
			r.Silence()
			defer r.Heal()
		}
		time.Sleep(d)
	}}
}
