package raft

import (
	"bytes"
	"context"
	"encoding/hex"
	"io"
	"math/rand/v2"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"
)

func TestWritesLayout1(t *testing.T) {
	cmd := command{Op: opAcquire, Time: 3, Term: 4, Items: []item{{Key: "k", ID: "i", Seq: 5, Keep: 6, NoWait: true, Data: []byte("anylock 2 1 7 8 0 ")}}}
	s := newState()
	s.Apply(&raft.Log{Data: cmd.encode()})
	saved, err := s.Snapshot()
	must(t, err)
	var written bytes.Buffer
	must(t, saved.(*snapshot).write(&written))
	record := "24" + hex.EncodeToString(cmd.Items[0].Data)
	if got := hex.EncodeToString(cmd.encode()); got != "0204060802"+"026b"+"0269"+"0a0c02"+record {
		t.Errorf("the log entry is %s", got)
	}
	if got := hex.EncodeToString(written.Bytes()); got != "0208"+"026b"+"000002"+"0269"+"08"+record {
		t.Errorf("the snapshot is %s", got)
	}
}

// A busyWriter does something at each write.
type busyWriter struct {
	bytes.Buffer
	meanwhile func()
}

func (w *busyWriter) Write(b []byte) (int, error) {
	w.meanwhile()
	return w.Buffer.Write(b)
}

func TestASnapshotHasNothingThatCameAfterIt(t *testing.T) {
	const names = 4000
	s, random := newState(), rand.New(rand.NewPCG(1, 2))
	change := func(times int) {
		for range times {
			it := item{Key: strconv.Itoa(random.IntN(names)), ID: strconv.Itoa(random.IntN(3)), Keep: 1e9, Data: []byte("anylock 1 1 60000 8 0 ")}
			if queued := s.table.Save(it.Key).Entries; len(queued) > 0 {
				it.Seq = queued[0].Seq
			}
			ops := []op{opAcquire, opRelease, opRelease, opSetValue, opRemember}
			s.Apply(&raft.Log{Data: (&command{Op: ops[random.IntN(len(ops))], Items: []item{it}}).encode()})
		}
	}
	contents := func(s *state) (b []byte) {
		for _, key := range s.table.All() {
			b = appendState(b, key, s.table.Save(key))
		}
		return appendNumbers(b, s.table.Seq())
	}
	change(10 * names)
	want := contents(s)
	saved, err := s.Snapshot()
	must(t, err)
	change(names / 10)
	writes := 0
	w := &busyWriter{meanwhile: func() {
		writes++
		change(names / 4)
	}}
	must(t, saved.(*snapshot).write(w))

	restored := newState()
	must(t, restored.Restore(io.NopCloser(w)))
	if writes < 3 || !bytes.Equal(contents(restored), want) {
		t.Errorf("after %d writes the snapshot differs from the state when it was taken", writes)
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
	must(t, err)
	defer n.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	for first := uint64(0); first <= 1; first, _ = n.store.FirstIndex() {
		must(t, ctx.Err())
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
