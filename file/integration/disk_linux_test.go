package integration

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/internal/testing/storetest"
)

// diskFaults puts dir on a disk of its own, if it can.
func diskFaults(t *testing.T, dir string) []conformance.Fault {
	d := storetest.Disk(dir)
	if err := d.Mount(t); err != nil {
		t.Log("no full or read-only disk, since those need the right to mount: ", err)
		return nil
	}
	return []conformance.Fault{
		{Name: "store full", Inject: d.Fill, Heal: d.Free, Renews: true, Refusal: syscall.ENOSPC.Error()},
		{Name: "store read-only", Inject: d.ReadOnly, Heal: d.Writable, Refusal: syscall.EROFS.Error()},
	}
}

func TestLocksAreKeptAndPassedOnOnAFullDisk(t *testing.T) {
	d, ctx := storetest.NewDisk(t), t.Context()
	url := "file://" + string(d) + "?ttl=2"
	a, b := storetest.Open(t, url), storetest.Open(t, url)
	held := storetest.Lock(t, a, "x")
	waiter := storetest.Begin(t, b, "x")
	storetest.Queue(t, a, "x", 1)
	storetest.Must(t, d.Fill(ctx))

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
	d := storetest.NewDisk(t)
	c := storetest.Open(t, "file://"+string(d))
	storetest.Must(t, d.ReadOnly(t.Context()))
	_, err := c.TryLock(t.Context(), "x")
	storetest.Is(t, err, anylock.ErrUnavailable)
	storetest.Is(t, err, syscall.EROFS)
	if err := storetest.Refused(t, "file://"+string(d), anylock.ErrDenied, ""); !strings.Contains(err.Error(), string(d)) {
		t.Errorf("the error does not name the folder: %v", err)
	}
}
