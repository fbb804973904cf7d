package redisq

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/layout"
)

// A Reply is a script's answer.
type Reply struct {
	all   int64 // if it is not 0, the place of every item
	items []any // as go-redis gives them
}

// A Place is where a claim is on one server. At most one of Seq and Ticket is set.
type Place struct {
	Seq, Ticket int64
	// UntilExpiry is how long a waiter may sleep before a holder could expire.
	UntilExpiry time.Duration
	// NoResult answers the SeeksResult of an Acquire's claim.
	NoResult bool
}

// Present says whether the claim is on the server.
func (p Place) Present() bool { return p.Seq > 0 || p.Ticket > 0 }

// AllHeld says that each claim of a Renew is granted with its own Seq, which its Place
// then does not give.
func (r Reply) AllHeld() bool { return r.all != 0 }

// Place returns item i's.
func (r Reply) Place(i int) Place {
	if r.all != 0 {
		return Place{Seq: r.all, NoResult: true}
	}
	at, _ := r.items[2*i].(int64)
	wait, _ := r.items[2*i+1].(int64)
	return Place{Seq: max(at, 0), Ticket: max(-at, 0), UntilExpiry: time.Duration(wait) * time.Millisecond, NoResult: at > 0 && wait < 0}
}

func (r Reply) allPresent() bool {
	for i := range len(r.items) / 2 {
		if !r.Place(i).Present() {
			return false
		}
	}
	return true
}

// Result returns what a Recall or a ReadResults found for item i.
func (r Reply) Result(i int) backend.Archived {
	text, found := r.items[2*i+1].(string)
	if !found {
		return backend.Archived{}
	}
	left, _ := r.items[2*i].(int64)
	return backend.Archived{Recalled: backend.Recalled{Result: []byte(text), Found: true}, Left: time.Duration(left+1) * time.Millisecond}
}

// IDs returns item i's holders.
func (r Reply) IDs(i int) []string {
	list, _ := r.items[i].([]any)
	ids := make([]string, len(list))
	for j := range list {
		ids[j], _ = list[j].(string)
	}
	return ids
}

// Entries returns item i's queue. The Seq of a waiter is its ticket.
func (r Reply) Entries(i int) []backend.Entry {
	list, _ := r.items[i].([]any)
	entries := make([]backend.Entry, 0, len(list)/3)
	for ; len(list) >= 3; list = list[3:] {
		id, _ := list[0].(string)
		at, _ := list[1].(string)
		record, _ := list[2].(string)
		digits, waits := strings.CutPrefix(at, "-")
		seq, _ := strconv.ParseInt(digits, 10, 64)
		entries = append(entries, backend.Entry{Details: layout.ParseRecord(id, []byte(record)), Granted: !waits, Seq: seq})
	}
	// The holders come first, but the server sorts them by their limits and IDs.
	holders := entries
	if firstWaiter := slices.IndexFunc(entries, func(e backend.Entry) bool { return !e.Granted }); firstWaiter >= 0 {
		holders = entries[:firstWaiter]
	}
	slices.SortFunc(holders, func(a, b backend.Entry) int { return cmp.Compare(a.Seq, b.Seq) })
	return entries
}

func (c *Call) parse(value any) (r Reply, err error) {
	r.all, _ = value.(int64)
	r.items, _ = value.([]any)
	want := 2 * len(c.locks)
	if c.script == inspect || c.script == voters {
		want, r.all = len(c.locks), 0
	}
	if r.all == 0 && len(r.items) != want {
		return r, fmt.Errorf("a script's reply has %d items, not %d", len(r.items), want)
	}
	return r, nil
}
