package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/storetest"
)

// files lists those under dir whose names match.
func files(t *testing.T, dir, pattern string) (paths []string) {
	storetest.Must(t, filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		if match, _ := filepath.Match(pattern, filepath.Base(path)); err == nil && match && !e.IsDir() {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

func TestLayout(t *testing.T) {
	dir := t.TempDir()
	storetest.Layout(t, "file://"+dir, func() (records [][]string) {
		for _, path := range append(files(t, dir, "*.json"), files(t, dir, "counter")...) {
			content, _ := os.ReadFile(path)
			records = append(records, []string{filepath.ToSlash(path[len(dir)+1:]), string(content)})
		}
		return records
	}, func(f []string) {
		path := filepath.Join(dir, f[0])
		os.MkdirAll(filepath.Dir(path), 0o777)
		storetest.Must(t, os.WriteFile(path, []byte(f[1]), 0o666))
	})
}

func TestNothingLeavesTheFolder(t *testing.T) {
	parent := t.TempDir()
	dir := filepath.Join(parent, "a", "b", "c", "d", "e")
	c := storetest.Open(t, "file://"+dir+"?namespace=../..")
	for _, name := range []string{"..", "../../x", "/x", `..\x`, "x\x00"} {
		storetest.Lock(t, c, name)
	}
	if all, inside := files(t, parent, "*"), files(t, dir, "*"); len(all) != len(inside) {
		t.Errorf("the files are %q", all)
	}
}

func TestDamage(t *testing.T) {
	dir := t.TempDir()
	a, b := storetest.Open(t, "file://"+dir), storetest.Open(t, "file://"+dir)
	first := storetest.Lock(t, a, "x")
	state := files(t, dir, "*.json")[0]
	beside := func(name string) string { return filepath.Join(filepath.Dir(state), name) }

	os.WriteFile(beside("new"), []byte(`{"version":1,"na`), 0o666) // a crash in mid-write
	storetest.Busy(t, b, "x")
	storetest.Must(t, a.Unlock(t.Context(), first))

	os.WriteFile(state, []byte("garbage"), 0o666)
	storetest.Busy(t, b, "x")
	storetest.Must(t, b.ForceUnlock(t.Context(), "x", storetest.Queue(t, b, "x", 0).Holders[0].ID))

	// A reboot, with a file emptied by the power cut and a clock that has gone back.
	ahead := time.Now().Add(time.Hour).UnixMicro()
	os.WriteFile(state, nil, 0o666)
	os.WriteFile(beside("counter"), fmt.Appendf(nil, "%019d\n", ahead), 0o666)
	if token := storetest.Lock(t, b, "x").Token(); token>>8 <= ahead {
		t.Errorf("the token %d is not above the counter %d", token, ahead)
	}
}

func TestClientsStartAtOnce(t *testing.T) {
	for range 20 {
		url := "file://" + filepath.Join(t.TempDir(), "locks")
		var clients errgroup.Group
		var holders atomic.Int32
		for range 8 {
			clients.Go(func() error {
				c, err := anylock.Open(t.Context(), url)
				if err != nil {
					return err
				}
				t.Cleanup(func() { c.Close() })
				if _, err = c.TryLock(t.Context(), "x"); err == nil {
					holders.Add(1)
				} else if !errors.Is(err, anylock.ErrLocked) {
					return err
				}
				return nil
			})
		}
		if err := clients.Wait(); err != nil || holders.Load() != 1 {
			t.Fatalf("%d clients hold the lock (%v)", holders.Load(), err)
		}
	}
}

func TestALongQueueMovesOn(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("waiters poll by the time that they have waited")
	}
	url := "file://" + t.TempDir()
	synctest.Test(t, func(t *testing.T) { // its clock counts only sleep, however busy the machine is
		const waiters = 20
		first := storetest.Open(t, url)
		held := storetest.Lock(t, first, "x")
		var queue errgroup.Group
		for range waiters {
			c := storetest.Open(t, url)
			queue.Go(func() error {
				return anylock.Do(t.Context(), c, "x", func(context.Context) error {
					time.Sleep(time.Millisecond)
					return nil
				})
			})
		}
		time.Sleep(5 * time.Second)
		start := time.Now()
		storetest.Must(t, errors.Join(first.Unlock(t.Context(), held), queue.Wait()))
		if took := time.Since(start); took > time.Second {
			t.Errorf("%d waiters took %v to work for a millisecond each", waiters, took)
		}
	})
}

func TestARenewalMakesNoNewFile(t *testing.T) {
	dir := t.TempDir()
	held := storetest.Lock(t, storetest.Open(t, "file://"+dir), "x", anylock.WithTTL(2*time.Second))
	// A second name for the file shows the renewal only if it was made in place.
	link := filepath.Join(t.TempDir(), "link")
	storetest.Must(t, os.Link(files(t, dir, "*.json")[0], link))
	before, _ := os.ReadFile(link)
	time.Sleep(held.TTL())
	if after, _ := os.ReadFile(link); held.Err() != nil || bytes.Equal(after, before) {
		t.Errorf("the first file still has %s (%v)", after, held.Err())
	}
}

func TestAFolderThatWillNotDo(t *testing.T) {
	plain := filepath.Join(t.TempDir(), "plain")
	os.WriteFile(plain, nil, 0o666)
	if err := storetest.Refused(t, "file://"+plain, anylock.ErrInvalid, ""); !strings.Contains(err.Error(), plain) {
		t.Errorf("the error does not name the folder: %v", err)
	}
	if runtime.GOOS == "linux" { // not even root can write there
		storetest.Refused(t, "file:///sys/anylock", anylock.ErrDenied, "")
	}
}
