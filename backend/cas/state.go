package cas

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/anylock/anylock/backend"
)

const (
	format = 1
	// maxQueue leaves room in MaxValue for a result and the rest.
	maxQueue = 150 << 10
)

// A state is a record's value. docs/cas.md describes it, and testdata/layout-1.txt pins it.
type state struct {
	Format int    `json:"anylock"`
	Nonce  string `json:"nonce"`
	Name   []byte `json:"name,omitempty"`
	// Seq is the last number that was given to a claim. In the floor it is the highest of any deleted record's.
	Seq int64 `json:"seq,string"`
	// Floored says that Seq has been raised to the floor since the record was created.
	Floored bool    `json:"floored,omitempty"`
	Claims  []claim `json:"claims,omitempty"`
	Result  *result `json:"result,omitempty"`
	// Shown is the Lease's Holder as anylock last set it. Any other is another library's.
	Shown string `json:"shown,omitempty"`
	Pause *pause `json:"pause,omitempty"`
	// Sweep, in the floor, is when the next sweep is due, and Cursor is where that begins.
	Sweep  instant `json:"sweep,omitempty"`
	Cursor []byte  `json:"cursor,omitempty"`
}

type claim struct {
	ID    string `json:"id"`
	Seq   int64  `json:"seq,string"`
	Limit int    `json:"limit"`
	TTL   int64  `json:"ttl"` // in ms
	// Beat changes with each renewal.
	Beat    string  `json:"beat"`
	Expires instant `json:"expires"`
	Since   int64   `json:"since,omitempty"`
	Owner   []byte  `json:"owner,omitempty"`
	Value   []byte  `json:"value,omitempty"`
	Foreign bool    `json:"foreign,omitempty"`
	// Heartbeat is for a later release, whose clients may renew all their claims in one record with
	// this key. Such a claim never expires here.
	Heartbeat string `json:"heartbeat,omitempty"`
}

type result struct {
	Value   []byte  `json:"value"`
	Expires instant `json:"expires"`
}

func decode(r Record) (s state, err error) {
	if len(r.Value) == 0 {
		return s, nil
	}
	if err := json.Unmarshal(r.Value, &s); s.Format > format {
		return s, fmt.Errorf("%w: the record %s is from a later release of anylock", backend.ErrInvalid, r.Key)
	} else if err != nil || s.Format != format {
		return s, fmt.Errorf("%w: the record %s is damaged, or is not anylock's; delete it once nobody holds its lock", backend.ErrInvalid, r.Key)
	}
	return s, nil
}

func (cl *claim) ttl() time.Duration { return time.Duration(cl.TTL) * time.Millisecond }

// ref tells a claim's place from the one that it had if it has queued again.
func (cl *claim) ref() string { return strconv.FormatInt(cl.Seq, 10) }

// size is at least that of its encoding.
func (cl *claim) size() int {
	return 215 + base64.StdEncoding.EncodedLen(len(cl.Owner)) + base64.StdEncoding.EncodedLen(len(cl.Value))
}

// fits returns an error if the queue cannot grow by so many bytes.
func (s *state) fits(more int) error {
	size := more
	for i := range s.Claims {
		size += s.Claims[i].size()
	}
	if size > maxQueue && more > 0 {
		return fmt.Errorf("%w: the lock's queue is full, with %d claims in the %d KiB that a record has for them", backend.ErrInvalid, len(s.Claims), maxQueue>>10)
	}
	return nil
}

func (s *state) index(id string) int {
	for i := range s.Claims {
		if s.Claims[i].ID == id {
			return i
		}
	}
	return -1
}

// holders applies the grant rule to the first n claims.
func (s *state) holders(n int) int {
	limit := backend.Unlimited
	for i := range s.Claims[:n] {
		if limit = min(limit, s.Claims[i].Limit); i >= limit {
			return i
		}
	}
	return n
}

func (s *state) isGranted(i int) bool { return i >= 0 && s.holders(i+1) > i }

// holder returns a claim if it has the grant numbered seq, and otherwise nil.
func (s *state) holder(id string, seq int64) *claim {
	if i := s.index(id); s.isGranted(i) && s.Claims[i].Seq == seq {
		return &s.Claims[i]
	}
	return nil
}

func (s *state) entries() []backend.Entry {
	entries := make([]backend.Entry, len(s.Claims))
	for i, cl := range s.Claims {
		entries[i] = backend.Entry{Seq: cl.Seq, Details: backend.Details{ID: cl.ID, Limit: cl.Limit, TTL: cl.ttl(), Owner: string(cl.Owner), Value: slices.Clone(cl.Value)}}
		if cl.Since != 0 {
			entries[i].Since = time.UnixMicro(cl.Since)
		}
	}
	backend.Grant(entries)
	return entries
}
