package integration

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/storetest"
)

// guardTries counts how often a guard is opened during do.
func guardTries(t *testing.T, guard string, do func()) int {
	watch, err := syscall.InotifyInit1(syscall.IN_NONBLOCK)
	storetest.Must(t, err)
	defer syscall.Close(watch)
	// Events that are alike are merged, so the closes must come between the opens.
	_, err = syscall.InotifyAddWatch(watch, guard, syscall.IN_OPEN|syscall.IN_CLOSE)
	storetest.Must(t, err)
	do()
	size, _ := syscall.Read(watch, make([]byte, 1<<20))
	return max(size, 0) / syscall.SizeofInotifyEvent / 2
}

func TestWaitersLeaveTheGuardAlone(t *testing.T) {
	dir := t.TempDir()
	url := "file://" + dir + "?ttl=1m"
	c := storetest.Open(t, url)
	storetest.Lock(t, c, "x")
	storetest.Begin(t, storetest.Open(t, url), "x")
	storetest.Queue(t, c, "x", 1)
	guard := filepath.Join(filepath.Dir(files(t, dir, "*.json")[0]), "guard")
	if tries := guardTries(t, guard, func() { time.Sleep(time.Second) }); tries > 0 {
		t.Errorf("a waiter took the guard %d times", tries)
	}
}

func TestAStuckGuardStopsOnlyWritesToItsStripe(t *testing.T) {
	const inFirstStripe = "39" // its digest starts with 0
	dir, ctx := t.TempDir(), t.Context()
	url := "file://" + dir + "?timeout=1&ttl=1m"
	storetest.Lock(t, storetest.Open(t, url), inFirstStripe)
	guard := filepath.Join(filepath.Dir(files(t, dir, "*.json")[0]), "guard")
	stuck := stuckGuards(dir, "0")
	storetest.Must(t, stuck.Inject(ctx))
	defer stuck.Heal(ctx)

	c := storetest.Open(t, url)
	storetest.Must(t, c.Unlock(ctx, storetest.Lock(t, c, "x")))
	storetest.Queue(t, c, inFirstStripe, 0)
	for _, err := range c.List(ctx, "") {
		storetest.Must(t, err)
	}

	var err error
	tries := guardTries(t, guard, func() { _, err = c.TryLock(ctx, inFirstStripe) })
	storetest.Is(t, err, anylock.ErrUnavailable)
	if !strings.Contains(err.Error(), guard) || tries == 0 || tries > 150 {
		t.Errorf("it tried the guard %d times in a second, and gave: %v", tries, err)
	}
}
