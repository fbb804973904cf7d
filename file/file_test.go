package file_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/storetest"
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

func TestAFullDiskSaysSo(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs /dev/full")
	}
	dir := t.TempDir()
	c := storetest.Open(t, "file://"+dir)
	storetest.Lock(t, c, "x", anylock.Shared())
	temporary := filepath.Join(filepath.Dir(files(t, dir, "*.json")[0]), "new")
	storetest.Must(t, os.Symlink("/dev/full", temporary))
	_, err := c.TryLock(t.Context(), "x", anylock.Shared())
	storetest.Is(t, err, anylock.ErrUnavailable)
	storetest.Is(t, err, syscall.ENOSPC)
	os.Remove(temporary)
	if s := storetest.Queue(t, c, "x", 0); len(s.Holders) != 1 {
		t.Errorf("the lock has %d holders", len(s.Holders))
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
