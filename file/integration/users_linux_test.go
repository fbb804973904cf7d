package integration

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/storetest"
)

type user struct{ uid, gid int }

var (
	root     = user{}
	owner    = user{60001, 60001}
	teammate = user{60002, owner.gid}
	stranger = user{60003, 60003}
)

// run makes the whole process act as the user, with a umask that shares nothing.
func (u user) run(t *testing.T, do func()) {
	defer syscall.Umask(syscall.Umask(0o077))
	defer func() { storetest.Must(t, errors.Join(syscall.Seteuid(0), syscall.Setegid(0))) }()
	if err := errors.Join(syscall.Setegid(u.gid), syscall.Seteuid(u.uid)); err != nil {
		t.Skip("needs the right to act as other users: ", err)
	}
	do()
}

// ownersFolder returns the URL of a new folder, and the folder.
func ownersFolder(t *testing.T, mode fs.FileMode) (url, dir string) {
	dir = t.TempDir()
	if err := os.Chown(dir, owner.uid, owner.gid); err != nil {
		t.Skip("needs root: ", err)
	}
	storetest.Must(t, errors.Join(os.Chmod(filepath.Dir(dir), 0o755), os.Chmod(dir, mode)))
	return "file://" + dir, dir
}

// useEveryStripe leaves files of every kind behind.
func useEveryStripe(t *testing.T, url string) {
	c := storetest.Open(t, url)
	for i := range 100 {
		storetest.Lock(t, c, fmt.Sprint(i), anylock.Shared())
	}
	_, _, err := c.Once(t.Context(), "k", time.Hour, func(context.Context) ([]byte, error) { return nil, nil })
	storetest.Must(t, errors.Join(err, c.Close()))
}

func TestAFolderStillServesItsOwnerAfterAnotherUser(t *testing.T) {
	for name, first := range map[string]struct {
		user
		mode fs.FileMode
	}{"root": {root, 0o700}, "its group": {teammate, 0o770}, "anyone": {stranger, 0o777 | fs.ModeSticky}} {
		t.Run(name, func(t *testing.T) {
			url, _ := ownersFolder(t, first.mode)
			for _, u := range []user{first.user, owner, first.user} {
				u.run(t, func() { useEveryStripe(t, url) })
			}
		})
	}
}

func TestWhoMayOnlyReadAFolderGetsNoMore(t *testing.T) {
	url, dir := ownersFolder(t, 0o755)
	root.run(t, func() { useEveryStripe(t, url) })
	for _, path := range files(t, dir, "*") {
		if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
			t.Fatalf("%s has the mode %v (%v)", path, info.Mode(), err)
		}
	}
	teammate.run(t, func() { storetest.Refused(t, url, anylock.ErrDenied, "") })
}

func TestFilesThatOnlyAnotherUserMayWrite(t *testing.T) {
	url, dir := ownersFolder(t, 0o755)
	owner.run(t, func() { useEveryStripe(t, url) })
	// The first release left them so, when root had used the folder.
	for _, counter := range files(t, dir, "counter") {
		leftover := filepath.Join(filepath.Dir(counter), "new")
		storetest.Must(t, errors.Join(os.WriteFile(leftover, nil, 0o644), os.Chown(counter, 0, 0), os.Chmod(counter, 0o644)))
	}
	owner.run(t, func() { useEveryStripe(t, url) })
}

func TestALinkInAStripeLeadsNoWriteOutOfIt(t *testing.T) {
	dir := t.TempDir()
	url, private := "file://"+dir, filepath.Join(dir, "private")
	useEveryStripe(t, url)
	storetest.Must(t, os.WriteFile(private, []byte("mine"), 0o600))
	for _, counter := range files(t, dir, "counter") {
		storetest.Must(t, errors.Join(os.Remove(counter), os.Symlink("../../private", counter)))
	}
	_, err := storetest.Open(t, url).TryLock(t.Context(), "x")
	if content, _ := os.ReadFile(private); err == nil || string(content) != "mine" {
		t.Errorf("TryLock gave %v, and the linked file has %q", err, content)
	}
}

func TestAGroupThatMayOnlyReadAFolderGetsNothingInIt(t *testing.T) {
	url, dir := ownersFolder(t, 0o750)
	root.run(t, func() { useEveryStripe(t, url) })
	for _, path := range files(t, dir, "*") {
		info, err := os.Stat(path)
		if storetest.Must(t, err); info.Sys().(*syscall.Stat_t).Gid != 0 {
			t.Fatalf("%s was given to the group, with whatever rights the umask allows", path)
		}
	}
}
