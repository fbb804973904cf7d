package raft

import (
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
)

// termKey is where hashicorp/raft keeps the current term.
const termKey = "CurrentTerm"

// A disk is a node's log and stable store, on a disk that may be full or read-only.
//
// hashicorp/raft panics if it cannot save a new term, which would end the application.
// So a term that cannot be saved is kept, and every later write saves it first or fails.
// A node thus never votes or stores an entry in a term that a restart would forget.
type disk struct {
	*raftboltdb.BoltStore
	lastError atomic.Pointer[error] // of the last write

	mu          sync.Mutex // orders the writes
	unsavedTerm uint64     // 0 if there is none
}

func (d *disk) SetUint64(key []byte, value uint64) error {
	if string(key) != termKey {
		return d.write(func() error { return d.BoltStore.SetUint64(key, value) })
	}
	d.mu.Lock()
	d.unsavedTerm = max(d.unsavedTerm, value)
	d.mu.Unlock()
	_ = d.write(func() error { return nil }) // the next write tries again
	return nil
}

func (d *disk) Set(key, value []byte) error {
	return d.write(func() error { return d.BoltStore.Set(key, value) })
}

func (d *disk) StoreLog(entry *raft.Log) error { return d.StoreLogs([]*raft.Log{entry}) }

func (d *disk) StoreLogs(entries []*raft.Log) error {
	return d.write(func() error { return d.BoltStore.StoreLogs(entries) })
}

func (d *disk) DeleteRange(first, last uint64) error {
	return d.write(func() error { return d.BoltStore.DeleteRange(first, last) })
}

func (d *disk) write(do func() error) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.unsavedTerm != 0 {
		err = d.BoltStore.SetUint64([]byte(termKey), d.unsavedTerm)
	}
	if err == nil {
		d.unsavedTerm, err = 0, do()
	}
	d.lastError.Store(&err)
	return err
}

// failure returns the error of the last write.
func (d *disk) failure() error {
	if err := d.lastError.Load(); err != nil {
		return *err
	}
	return nil
}
