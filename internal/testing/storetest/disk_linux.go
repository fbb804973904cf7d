package storetest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// A Disk is a folder with a small file system of its own.
type Disk string

// Mount makes the file system, until the test ends. That needs root.
func (d Disk) Mount(t *testing.T) error {
	err := syscall.Mount("tmpfs", string(d), "tmpfs", 0, "size=64m,mode=0755")
	if err == nil {
		t.Cleanup(func() { _ = syscall.Unmount(string(d), syscall.MNT_DETACH) })
	}
	return err
}

// NewDisk returns a mounted Disk, or skips the test.
func NewDisk(t *testing.T) Disk {
	d := Disk(t.TempDir())
	if err := d.Mount(t); err != nil {
		t.Skip("needs the right to mount: ", err)
	}
	return d
}

// Fill takes up all the room that is left.
func (d Disk) Fill(context.Context) error {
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

// Free undoes Fill.
func (d Disk) Free(context.Context) error { return os.RemoveAll(filepath.Join(string(d), "filler")) }

// ReadOnly makes the file system refuse writes.
func (d Disk) ReadOnly(ctx context.Context) error {
	for { // the kernel refuses while any file is open for writing
		if err := syscall.Mount("", string(d), "", syscall.MS_REMOUNT|syscall.MS_RDONLY, ""); !errors.Is(err, syscall.EBUSY) || ctx.Err() != nil {
			return err
		}
		time.Sleep(time.Millisecond)
	}
}

// Writable undoes ReadOnly.
func (d Disk) Writable(context.Context) error {
	return syscall.Mount("", string(d), "", syscall.MS_REMOUNT, "")
}
