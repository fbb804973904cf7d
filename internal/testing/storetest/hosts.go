package storetest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/relay"
)

// DoesWithoutAnyHost checks that each of a URL's hosts may be down or silent, at Open or later.
// addrs may name a server twice, since the faults are those of relays before them.
func DoesWithoutAnyHost(t *testing.T, urlVia func(...string) string, addrs ...string) {
	var cases sync.WaitGroup // They mostly wait, and t.Parallel would run only a few at once.
	defer cases.Wait()
	for i := range addrs {
		for fault, strike := range map[string]func(*relay.Relay){"down": (*relay.Relay).Refuse, "silent": (*relay.Relay).Silence} {
			name := fmt.Sprintf("host %d is %s", i+1, fault)
			cases.Go(func() {
				t.Run(name, func(t *testing.T) {
					relays, via := Relays(t, addrs...)
					url := With(urlVia(via...), "timeout=5&ttl=15")
					early := Open(t, url)
					held := Lock(t, early, name)
					strike(relays[i])
					struck := time.Now()

					var late errgroup.Group
					for j := range 4 { // Some clients shuffle the hosts.
						late.Go(func() error { return openAndTry(t, url, fmt.Sprint(name, j)) })
					}
					Must(t, late.Wait())
					time.Sleep(held.TTL() - time.Since(struck))
					Must(t, held.Err())
					carriesOn(t, early, held)
				})
			})
		}
	}
}

// carriesOn lets one Unlock fail, since a request is the only way to find that a connection is silent.
func carriesOn(t *testing.T, c *anylock.Client, held *anylock.Lease) {
	var failures []error
	for range 6 {
		if err := c.Unlock(t.Context(), held); err != nil {
			Is(t, err, anylock.ErrUnavailable)
			failures = append(failures, err)
		}
		held = Lock(t, c, held.Name())
	}
	if len(failures) > 1 {
		t.Errorf("the client keeps using the host: %v", failures)
	}
}

func openAndTry(t *testing.T, url, name string) error {
	c, err := anylock.Open(t.Context(), url)
	if err != nil {
		return err
	}
	_, err = c.TryLock(t.Context(), name)
	return errors.Join(err, c.Close())
}

// StartsLazily checks that a client can be opened while its store is silent, and works once that is back.
func StartsLazily(t *testing.T, urlVia func(...string) string, addrs ...string) {
	relays, via := Relays(t, addrs...)
	for _, r := range relays {
		r.Silence()
	}
	c := Open(t, With(urlVia(via...), "connect=lazy&timeout=2"))
	Is(t, c.Ping(t.Context()), anylock.ErrUnavailable)
	for _, r := range relays {
		r.Heal()
	}
	Must(t, c.Unlock(t.Context(), Lock(t, c, "lazy")))
}

// LeadToOneStore checks that the clients of some URLs exclude that of the first. In each, a name in
// braces stands for its value.
func LeadToOneStore(t *testing.T, values map[string]string, urls ...string) {
	var pairs []string
	for name, value := range values {
		pairs = append(pairs, "{"+name+"}", value)
	}
	fill := strings.NewReplacer(pairs...).Replace
	first := Open(t, fill(urls[0]))
	held := Lock(t, first, "same")
	for _, url := range urls[1:] {
		t.Run(url, func(t *testing.T) {
			c := Open(t, fill(url))
			Busy(t, c, "same")
			Must(t, c.Unlock(t.Context(), Lock(t, c, "own")))
		})
	}
	Must(t, first.Unlock(t.Context(), held))
}

// Socket returns the path of a Unix socket that leads to addr.
func Socket(t testing.TB, name, addr string) string {
	dir, err := os.MkdirTemp("", "") // A test's own folder may have too long a path.
	Must(t, err)
	listener, err := net.Listen("unix", filepath.Join(dir, name))
	Must(t, err)
	t.Cleanup(func() { _ = errors.Join(listener.Close(), os.Remove(dir)) })
	pump := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = errors.Join(to.Close(), from.Close())
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if server, err := net.Dial("tcp", addr); err == nil {
				go pump(server, client)
				go pump(client, server)
			}
		}
	}()
	return listener.Addr().String()
}

// RefusesOddNames checks names=plain, on a store whose usual library has the same key for plain but not for odd.
func RefusesOddNames(t *testing.T, url, plain, odd string) {
	c := Open(t, With(url, "names=plain"))
	Must(t, c.Unlock(t.Context(), Lock(t, c, plain)))
	_, err := c.TryLock(t.Context(), odd)
	Is(t, err, anylock.ErrInvalid)
}
