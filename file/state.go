package file

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/queue"
)

// stored is the content of a lock's file. Times are in Unix µs.
type stored struct {
	Version int           `json:"version"`
	Name    []byte        `json:"name"`
	Claims  []storedClaim `json:"claims,omitempty"`
	Result  []byte        `json:"result,omitempty"`
	// ResultExpires is 0 if there is no result.
	ResultExpires int64 `json:"result_expires,omitempty"`
}

type storedClaim struct {
	ID      string `json:"id"`
	Seq     int64  `json:"seq"`
	Expires int64  `json:"expires"`
	Record  []byte `json:"record"`
}

func encode(name string, s queue.State) []byte {
	if len(s.Entries) == 0 && s.Result.Expires.IsZero() {
		return nil
	}
	file := stored{Version: 1, Name: []byte(name), Result: s.Result.Value}
	if !s.Result.Expires.IsZero() {
		file.ResultExpires = s.Result.Expires.UnixMicro()
	}
	for i, e := range s.Entries {
		file.Claims = append(file.Claims, storedClaim{e.ID, e.Seq, s.Expires[i].UnixMicro(), layout.Record(&e.Details)})
	}
	content, _ := json.Marshal(file) // its types cannot fail
	return content
}

func decode(content []byte) (name string, s queue.State, err error) {
	var file stored
	if err := json.Unmarshal(content, &file); err != nil {
		return "", s, err
	}
	for _, cl := range file.Claims {
		e := backend.Entry{Details: layout.ParseRecord(cl.ID, cl.Record), Seq: cl.Seq}
		s.Entries, s.Expires = append(s.Entries, e), append(s.Expires, time.UnixMicro(cl.Expires))
	}
	if file.ResultExpires != 0 {
		s.Result = queue.Result{Value: file.Result, Expires: time.UnixMicro(file.ResultExpires)}
	}
	return string(file.Name), s, nil
}

// limitExpiries gives no claim more than its TTL from now, which it has only if the
// clock has gone back. It says whether it changed any.
func limitExpiries(s queue.State, now time.Time) (changed bool) {
	for i, e := range s.Entries {
		if latest := now.Add(e.TTL); e.TTL > 0 && s.Expires[i].After(latest) {
			s.Expires[i], changed = latest, true
		}
	}
	return changed
}

// edit runs change on a table with a part of one lock's state, and saves the outcome. If name
// is empty it is taken from the file. The stripe must be locked.
func (s *stripe) edit(path, name string, p purpose, part selector, change func(t *queue.Table, name string, now time.Time)) error {
	before, err := os.ReadFile(path)
	exists, now := err == nil, time.Now()
	if !exists && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var state queue.State
	shown := part(before)
	// A power cut, which also ends all holders, can leave a file empty or zeroed.
	if len(bytes.Trim(before, "\x00")) > 0 {
		var inFile string
		if inFile, state, err = decode(shown.content); err != nil {
			shown = excerpt{}
			info, err := os.Stat(path)
			if err != nil || name == "" {
				return err
			}
			// It counts as an exclusive claim with the longest TTL.
			state.Entries = []backend.Entry{{Details: backend.Details{ID: "unreadable", Limit: 1}}}
			state.Expires = []time.Time{info.ModTime().Add(backend.MaxTTL)}
		} else if name == "" {
			name = inFile
		}
	}
	limitExpiries(state, now)
	var t queue.Table
	t.Load(name, state)
	t.Expire(now)
	hadResult := t.Recall(name, now).Found
	change(&t, name, now)

	state = t.Save(name)
	after, durable := shown.restore(encode(name, state)), hadResult || !state.Result.Expires.IsZero()
	switch {
	case after == nil && exists:
		return s.folder.remove(path)
	case bytes.Equal(after, before):
		return nil
	case p == toRenew && len(after) == len(before):
		// Only the digits of an expiry differ, so even half a write leaves a whole file.
		// This costs a fraction of a new file, and works on a full disk.
		if s.overwrite(path, after, len(before), false) == nil {
			return nil
		}
	}
	err = s.replace(path, after, durable)
	if full := errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT); full && len(after) <= len(before) {
		return s.overwrite(path, after, len(before), durable) // so that claims can still leave
	}
	return err
}
