package storetest

import (
	"context"
	"crypto/rand"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/testing/servers"
)

// Contract calls the driver of a backend over a user's own store client, which the conformance
// suite cannot open, since it takes a URL.
func Contract(t *testing.T, b backend.Backend) {
	t.Run("the probe finds nothing and leaves nothing", func(t *testing.T) { probeIsHarmless(t, b) })
	t.Run("claims on one name queue up", func(t *testing.T) { claimsOnOneNameQueueUp(t, b) })
	t.Run("a holder's age leaves out its wait", func(t *testing.T) { setValueStoresSince(t, b) })
	t.Run("a claim that is left stays for its TTL", func(t *testing.T) { leftClaimStays(t, b) })
}

// connectApart returns a connection to a namespace of its own, and purges that when the test ends.
func connectApart(t *testing.T, b backend.Backend) (conn backend.Conn, namespace string) {
	namespace = "contract-" + rand.Text()
	conn = Connect(t, b, namespace)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
		defer cancel()
		Must(t, conn.(backend.Auditor).Purge(ctx))
	})
	return conn, namespace
}

func setValueStoresSince(t *testing.T, b backend.Backend) {
	conn, _ := connectApart(t, b)
	held := Claims("x")
	Acquire(t, conn, held)
	held[0].Since = time.Now().Add(time.Hour).Truncate(time.Microsecond)
	_, err := conn.SetValue(Within(t), held[0])
	Must(t, err)
	queues, err := Call(Within(t), conn.Inspect, []string{"x"})
	if Must(t, err); len(queues[0]) != 1 || !queues[0][0].Since.Equal(held[0].Since) {
		t.Errorf("the queue is %+v, want one claim since %v", queues[0], held[0].Since)
	}
	RenewsAndReleases(t, conn, held)
}

func probeIsHarmless(t *testing.T, b backend.Backend) {
	conn, _ := connectApart(t, b)
	probe := func() {
		t.Helper()
		madeUp := Claims("\x00p")[0]
		found, err := Call(Within(t), conn.Release, []backend.Claim{{Name: madeUp.Name, Details: backend.Details{ID: madeUp.ID}}})
		if Must(t, err); found[0] {
			t.Error("Release found a claim that was made up")
		}
	}
	probe()
	residue, err := conn.(backend.Auditor).Residue(Within(t))
	if Must(t, err); len(residue) > 0 {
		t.Errorf("the probe left %q", residue)
	}
	held := Claims("x")
	Acquire(t, conn, held)
	probe()
	RenewsAndReleases(t, conn, held)
}

// claimsOnOneNameQueueUp sends claims on two free names in one batch if the driver orders them,
// and otherwise in concurrent calls.
func claimsOnOneNameQueueUp(t *testing.T, b backend.Backend) {
	conn, _ := connectApart(t, b)
	names := []string{"x", "y"}
	claims := Claims(slices.Repeat(names, 8)...)
	ordered, standings := conn.Info().OrdersClaims, make([]backend.Standing, len(claims))
	if ordered {
		standings = Acquire(t, conn, claims)
	} else {
		var calls errgroup.Group
		for i := range claims {
			calls.Go(func() error {
				s, err := Call(Within(t), conn.Acquire, claims[i:i+1])
				standings[i] = s[0]
				return err
			})
		}
		Must(t, calls.Wait())
	}
	// A later claim must not tie with the last of the batch, or pass it.
	last := Claims(names...)
	claims, standings = append(claims, last...), append(standings, Acquire(t, conn, last)...)

	queues, err := Call(Within(t), conn.Inspect, names)
	Must(t, err)
	for n, name := range names {
		var sent, queued []string
		granted, seqs := 0, map[int64]bool{}
		for i := n; i < len(claims); i += len(names) {
			if sent = append(sent, claims[i].ID); standings[i].State == backend.Granted {
				granted++
			}
		}
		for _, e := range queues[n] {
			if queued = append(queued, e.ID); e.Seq != 0 && seqs[e.Seq] && ordered {
				t.Errorf("two claims on %q have the number %d", name, e.Seq)
			}
			seqs[e.Seq] = true
		}
		if !ordered {
			slices.Sort(sent[:len(sent)-1])
			slices.Sort(queued[:max(len(queued)-1, 0)])
		}
		if granted > 1 || ordered && standings[n].State != backend.Granted || !slices.Equal(queued, sent) {
			t.Errorf("%d claims on %q were granted, and its queue is\n%.6s, want\n%.6s", granted, name, queued, sent)
		}
	}
}

// leave closes a connection as a client does that must leave a claim to expire.
func leave(t *testing.T, conn backend.Conn) {
	t.Helper()
	if d, ok := conn.(backend.Disconnecter); ok {
		Must(t, d.Disconnect(Within(t)))
	} else {
		Must(t, conn.Close(Within(t)))
	}
}

func leftClaimStays(t *testing.T, b backend.Backend) {
	const ttl = 2 * time.Second
	other, namespace := connectApart(t, b)
	conn, claims, start := connect(t, b, namespace, ttl), Claims("x"), time.Now()
	claims[0].TTL = ttl
	Acquire(t, conn, claims)
	leave(t, conn)
	Eventually(t, "the claim expires", func() bool {
		queues, err := Call(Within(t), other.Inspect, []string{"x"})
		Must(t, err)
		return len(queues[0]) == 0
	})
	if lasted := time.Since(start); lasted < ttl {
		t.Errorf("a claim with a TTL of %v was gone after %v", ttl, lasted)
	}
}

// DisconnectsCleanly checks that Disconnect leaves no goroutine or connection. It must not run
// beside other tests.
func DisconnectsCleanly(t *testing.T, s *servers.Store) {
	route := Relay(t, s.Nodes[0].Addr)
	before := goleak.IgnoreCurrent()
	conn, claims := connect(t, Backend(t, s.URLVia(route.Addr())), "disconnect", 2*time.Second), Claims("x", "x")
	claims[0].TTL, claims[1].TTL = 2*time.Second, 2*time.Second
	Acquire(t, conn, claims[:1])
	waiting, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, _ = Acquire(t, conn, claims[1:])[0].Wait(waiting) // This starts the driver's watch, and times out.
	Must(t, conn.(backend.Disconnecter).Disconnect(Within(t)))
	Eventually(t, "the connections are closed", func() bool { return route.Connections() == 0 })
	Must(t, goleak.Find(before))
}
