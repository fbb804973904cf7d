package raft

import (
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
)

func TestATermIsSavedBeforeAnyVoteOrEntry(t *testing.T) {
	path := filepath.Join(t.TempDir(), "raft.db")
	d := &disk{}
	reopen := func(readOnly bool) {
		var err error
		if d.BoltStore != nil {
			must(t, d.Close())
		}
		d.BoltStore, err = raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: &bbolt.Options{ReadOnly: readOnly}})
		must(t, err)
	}
	reopen(false)
	defer func() { d.Close() }()
	for i, write := range []func() error{
		func() error { return d.SetUint64([]byte("LastVoteTerm"), 1) },
		func() error { return d.Set([]byte("LastVoteCand"), []byte("a")) },
		func() error { return d.StoreLog(&raft.Log{Index: 1}) },
		func() error { return d.DeleteRange(1, 1) },
	} {
		term := uint64(i + 1)
		reopen(true)
		must(t, d.SetUint64([]byte(termKey), term))
		if write() == nil || d.failure() == nil {
			t.Errorf("write %d did not fail on a read-only file", i)
		}
		reopen(false)
		must(t, write())
		if saved, err := d.GetUint64([]byte(termKey)); saved != term || d.failure() != nil {
			t.Errorf("after write %d the saved term is %d (%v), want %d", i, saved, err, term)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
