package file_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/storetest"
)

// A disk is a folder with a small file system of its own.
type disk string

func (d disk) mount(t *testing.T) error {
	err := syscall.Mount("tmpfs", string(d), "tmpfs", 0, "size=64m,mode=0755")
	if err == nil {
		t.Cleanup(func() { syscall.Unmount(string(d), syscall.MNT_DETACH) })
	}
	return err
}

func newDisk(t *testing.T) disk {
	d := disk(t.TempDir())
	if err := d.mount(t); err != nil {
		t.Skip("needs the right to mount: ", err)
	}
	return d
}

func (d disk) fill(context.Context) error {
	f, err := os.OpenFile(filepath.Join(string(d), "filler"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	for zeros := make([]byte, 1<<20); err == nil; {
		_, err = f.Write(zeros)
	}
	if errors.Is(err, syscall.ENOSPC) {
		return nil
	}
	return err
}

func (d disk) free(context.Context) error { return os.RemoveAll(filepath.Join(string(d), "filler")) }

func (d disk) readOnly(ctx context.Context) error {
	for { // the kernel refuses while any file is open for writing
		if err := syscall.Mount("", string(d), "", syscall.MS_REMOUNT|syscall.MS_RDONLY, ""); err != syscall.EBUSY || ctx.Err() != nil {
			return err
		}
		time.Sleep(time.Millisecond)
	}
}

func (d disk) writable(context.Context) error {
	return syscall.Mount("", string(d), "", syscall.MS_REMOUNT, "")
}

// diskFaults puts dir on a disk of its own, if it can.
func diskFaults(t *testing.T, dir string) []conformance.Fault {
	d := disk(dir)
	if err := d.mount(t); err != nil {
		t.Log("no full or read-only disk, since those need the right to mount: ", err)
		return nil
	}
	return []conformance.Fault{
		{Name: "store full", Inject: d.fill, Heal: d.free, Renews: true, Refusal: syscall.ENOSPC.Error()},
		{Name: "store read-only", Inject: d.readOnly, Heal: d.writable, Refusal: syscall.EROFS.Error()},
	}
}

func TestLocksAreKeptAndPassedOnOnAFullDisk(t *testing.T) {
	d, ctx := newDisk(t), t.Context()
	url := "file://" + string(d) + "?ttl=2"
	a, b := storetest.Open(t, url), storetest.Open(t, url)
	held := storetest.Lock(t, a, "x")
	waiter := storetest.Begin(t, b, "x")
	storetest.Queue(t, a, "x", 1)
	storetest.Must(t, d.fill(ctx))

	_, err := a.TryLock(ctx, "y")
	storetest.Is(t, err, anylock.ErrUnavailable)
	storetest.Is(t, err, syscall.ENOSPC)
	time.Sleep(held.TTL())
	storetest.Must(t, a.Unlock(ctx, held))
	next := waiter()
	time.Sleep(next.TTL())
	storetest.Busy(t, a, "x")
	storetest.Must(t, b.Unlock(ctx, next))
}

func TestAReadOnlyDiskIsAnOutageOnlyIfItWasWritable(t *testing.T) {
	d := newDisk(t)
	c := storetest.Open(t, "file://"+string(d))
	storetest.Must(t, d.readOnly(t.Context()))
	_, err := c.TryLock(t.Context(), "x")
	storetest.Is(t, err, anylock.ErrUnavailable)
	storetest.Is(t, err, syscall.EROFS)
	if err := storetest.Refused(t, "file://"+string(d), anylock.ErrDenied, ""); !strings.Contains(err.Error(), string(d)) {
		t.Errorf("the error does not name the folder: %v", err)
	}
}
