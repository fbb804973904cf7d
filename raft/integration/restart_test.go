//go:build unix

package integration

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/storetest"
	"github.com/anylock/anylock/raft"
)

// staysUnready checks that a node's Ping fails, and goes on doing so until it has twice
// given the reason. A node that has just started may give another first.
func staysUnready(t *testing.T, p *process, reason string) {
	t.Helper()
	for ctx, given := storetest.Within(t), 0; given < 2; {
		err := p.ping()
		if err == nil || ctx.Err() != nil {
			t.Fatalf("Ping gave %v, want an error with %q", err, reason)
		}
		if strings.Contains(err.Error(), reason) {
			given++
		}
	}
}

func TestAMemberCountsAsSoonAsItIsBack(t *testing.T) {
	t.Parallel()
	for name, outage := range map[string]struct{ begin, end func(*process) error }{
		"stopped":   {(*process).stop, (*process).start},
		"disk full": {(*process).fillDisk, (*process).freeDisk},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t)
			followers, client := c.followers(t), storetest.Open(t, c.url()+"?ttl=8")
			held := storetest.Lock(t, client, "x")
			storetest.Must(t, outage.begin(followers[0]))
			storetest.Must(t, poll(t.Context(), func() error { return client.Ping(t.Context()) }))
			time.Sleep(12 * time.Second) // Raft's own back-off would just have reached 10 s

			storetest.Must(t, errors.Join(outage.end(followers[0]), followers[1].stop()))
			time.Sleep(held.TTL())
			storetest.Must(t, held.Err())
		})
	}
}

func TestPingFailsUntilTheNodeCounts(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	late := c.followers(t)[0]
	for reason, stop := range map[string]func() error{"has not caught up": late.stop, "has not joined": late.wipe} {
		// It can reach the others and forward calls, but they cannot reach it.
		storetest.Must(t, errors.Join(c.isolate(late), stop(), late.start()))
		staysUnready(t, late, reason)
		storetest.Must(t, errors.Join(c.reunite(late), c.whole(t.Context())))
	}
}

func TestARemovedNodeJoinsAgainWhenItIsRestarted(t *testing.T) {
	t.Parallel()
	c, ctx := startCluster(t), t.Context()
	url, followers := c.url()+"?"+patient, c.followers(t)
	gone, other := followers[0], followers[1]
	held := storetest.Lock(t, storetest.Open(t, url), "x")

	storetest.Must(t, raft.Remove(ctx, url, gone.address))
	time.Sleep(2 * time.Second)
	staysUnready(t, gone, "removed")
	storetest.Must(t, errors.Join(gone.stop(), gone.start(), poll(ctx, gone.ping)))

	// This time its folder does not know of the removal.
	storetest.Must(t, gone.stop())
	storetest.Is(t, raft.Remove(ctx, url, other.address), anylock.ErrInvalid) // no majority would be left
	storetest.Must(t, raft.Remove(ctx, url, gone.address))
	storetest.Must(t, errors.Join(gone.start(), poll(ctx, gone.ping)))

	storetest.Must(t, other.stop())
	storetest.Busy(t, storetest.Open(t, url), "x")
	storetest.Must(t, held.Err())
}

func TestAFolderOfAnEarlierClusterDoesNotJoin(t *testing.T) {
	t.Parallel()
	c, ctx := startCluster(t), t.Context()
	stale, aside := c.nodes[2], t.TempDir()+"/old"
	storetest.Must(t, errors.Join(stale.stop(), os.Rename(stale.dir, aside), c.each((*process).wipe), c.each((*process).start), c.whole(ctx)))

	storetest.Must(t, errors.Join(stale.wipe(), os.Rename(aside, stale.dir), stale.start()))
	staysUnready(t, stale, "empty it")
}

func TestNodesOutliveFullDisks(t *testing.T) {
	t.Parallel()
	c, ctx := startCluster(t), t.Context()
	client := storetest.Open(t, c.url()+"?"+patient)
	held := storetest.Lock(t, client, "x")

	storetest.Must(t, c.each((*process).fillDisk))
	for range 3 { // the first ends the leader's term, and the others come during elections
		_, err := client.TryLock(ctx, "y")
		if storetest.Is(t, err, anylock.ErrUnavailable); !strings.Contains(err.Error(), syscall.EFBIG.Error()) {
			t.Errorf("the error does not give the cause: %v", err)
		}
		time.Sleep(time.Second)
	}
	storetest.Must(t, errors.Join(c.each((*process).freeDisk), c.whole(ctx)))

	follower := c.followers(t)[0]
	storetest.Must(t, follower.fillDisk())
	staysUnready(t, follower, syscall.EFBIG.Error())

	storetest.Must(t, errors.Join(c.each((*process).kill), c.each((*process).start), c.whole(ctx)))
	storetest.Busy(t, storetest.Open(t, c.url()+"?"+patient), "x")
	storetest.Must(t, held.Err())
}
