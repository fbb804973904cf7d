package raft

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/anylock/anylock/internal/storetest"
)

// testdata/layout-1 is a node's folder, with each file compressed. Its snapshot has the
// holder and the result, and its log has the waiter after that. It is never changed.
func TestReadsAFolderOfLayout1(t *testing.T) {
	dir, fixture := t.TempDir(), os.DirFS("testdata/layout-1")
	storetest.Must(t, fs.WalkDir(fixture, ".", func(path string, e fs.DirEntry, err error) error {
		if err != nil || e.IsDir() {
			return errors.Join(err, os.MkdirAll(filepath.Join(dir, path), 0o700))
		}
		packed, _ := fs.ReadFile(fixture, path)
		r, err := gzip.NewReader(bytes.NewReader(packed))
		storetest.Must(t, err)
		content, _ := io.ReadAll(r)
		return os.WriteFile(filepath.Join(dir, strings.TrimSuffix(path, ".gz")), content, 0o600)
	}))
	storetest.ReadFixture(t, storetest.Open(t, "raft://node.invalid:7000?listen=127.0.0.1:0&timeout=20&dir="+dir))
}

func TestWritesLayout1(t *testing.T) {
	cmd := command{Op: opAcquire, Time: 3, Term: 4, Items: []item{{Key: "k", ID: "i", Seq: 5, Keep: 6, NoWait: true, Data: []byte("anylock 2 1 7 8 0 ")}}}
	s := newState()
	s.Apply(&raft.Log{Data: cmd.encode()})
	saved, err := s.Snapshot()
	storetest.Must(t, err)
	record := "24" + hex.EncodeToString(cmd.Items[0].Data)
	if got := hex.EncodeToString(cmd.encode()); got != "0204060802"+"026b"+"0269"+"0a0c02"+record {
		t.Errorf("the log entry is %s", got)
	}
	if got := hex.EncodeToString(saved.(snapshot)); got != "0208"+"026b"+"000002"+"0269"+"08"+record {
		t.Errorf("the snapshot is %s", got)
	}
}

func TestAnEntryFromALaterReleaseStopsTheNodeServing(t *testing.T) {
	s := newState()
	s.Apply(&raft.Log{Data: appendNumbers(nil, formatVersion+1)})
	if r := s.Apply(&raft.Log{Data: (&command{Op: opTick}).encode()}).(*reply); !strings.Contains(r.Err, "later release") {
		t.Errorf("got %+v", r)
	}
}

func TestSnapshotsKeepTheLogBounded(t *testing.T) {
	n, err := Start(Config{Address: "node.invalid:7000", Listen: "127.0.0.1:0", Dir: t.TempDir()})
	storetest.Must(t, err)
	defer n.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	for first := uint64(0); first <= 1; first, _ = n.store.FirstIndex() {
		storetest.Must(t, ctx.Err())
		var last raft.Future
		for range 256 {
			last = n.raft.Apply((&command{Op: opTick}).encode(), 0)
		}
		last.Error()
		time.Sleep(50 * time.Millisecond)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add((&command{Op: opAcquire, Items: []item{{Key: "k", ID: "i", Data: []byte("d")}}}).encode())
	f.Add([]byte{2, 2, 2, 'k', 0, 0, 0x7e})
	f.Fuzz(func(t *testing.T, data []byte) {
		newState().Restore(io.NopCloser(bytes.NewReader(data)))
		if cmd, err := decodeCommand(data); err == nil {
			if again, err := decodeCommand(cmd.encode()); err != nil || !reflect.DeepEqual(again, cmd) {
				t.Errorf("%+v reads back as %+v, %v", cmd, again, err)
			}
		}
	})
}
