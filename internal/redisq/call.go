package redisq

import (
	"crypto/sha1"
	"embed"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/layout"
)

//go:embed lua
var lua embed.FS

type script struct{ source, sha string }

func load(parts ...string) *script {
	var source []byte
	for _, part := range append([]string{"head"}, parts...) {
		text, err := lua.ReadFile("lua/" + part + ".lua")
		if err != nil {
			panic(err) // it is embedded
		}
		source = append(source, text...)
	}
	sum := sha1.Sum(source)
	return &script{string(source), hex.EncodeToString(sum[:])}
}

var (
	acquire = load("acquire_free", "lib", "queue", "acquire")
	check   = load("lib", "queue", "check")
	renew   = load("renew_held", "lib", "queue", "renew")
	release = load("release_free", "lib", "queue", "release")
	yield   = load("lib", "queue", "yield")
	write   = load("lib", "queue", "write")
	inspect = load("lib", "inspect")
)

// A Call is one run of a script on some locks. It can be sent to many servers.
type Call struct {
	// Counter is the counter's key.
	Counter string
	// Declare lists the side keys too. A cluster then refuses the call while
	// they are being moved, and does not run it on some of them.
	Declare bool
	// MinUptime makes a server that has been up for less refuse the call.
	MinUptime time.Duration

	keys   Keys
	script *script
	floor  int64
	locks  []string
	args   []any // as go-redis takes them
}

func (k Keys) call(s *script, items, argsEach int) *Call {
	return &Call{Counter: k.Counter(), keys: k, script: s, locks: make([]string, 0, items), args: make([]any, 0, items*argsEach)}
}

func (c *Call) add(name string, args ...any) {
	c.locks, c.args = append(c.locks, c.keys.Lock(name)), append(c.args, args...)
}

// Key is the key that a cluster routes the call by.
func (c *Call) Key() string { return c.Counter }

// command gives the whole script if the server lacks it.
func (c *Call) command(whole bool) []any {
	cmd := make([]any, 0, 9+len(c.locks)+len(c.args))
	if whole {
		cmd = append(cmd, "eval", c.script.source, 0, c.Counter)
	} else {
		cmd = append(cmd, "evalsha", c.script.sha, 0, c.Counter)
	}
	for _, key := range c.locks {
		cmd = append(cmd, key)
	}
	if c.Declare {
		for _, key := range c.locks {
			cmd = append(cmd, c.keys.side("q", key), c.keys.side("e", key), c.keys.side("c", key))
			if c.script == write {
				cmd = append(cmd, c.keys.side("r", key))
			}
		}
	}
	cmd[2] = len(cmd) - 3
	return append(append(cmd, c.keys.prefix, c.keys.client, len(c.locks), optional(c.floor), millis(c.MinUptime)), c.args...)
}

func millis(d time.Duration) int64 { return int64((d + time.Millisecond - 1) / time.Millisecond) }

// optional gives nothing for 0.
func optional(n int64) any {
	if n == 0 {
		return ""
	}
	return n
}

// Acquire enqueues claims. If floor is not 0, each proposes that as its ticket
// and as the number of its grant. Its reply has a [Place] for each.
func (k Keys) Acquire(claims []backend.Claim, floor int64) *Call {
	c := k.call(acquire, len(claims), 4)
	c.floor = floor
	for i := range claims {
		cl := &claims[i]
		c.add(cl.Name, cl.ID, millis(cl.TTL), !cl.NoWait, layout.Record(&cl.Details))
	}
	return c
}

// Check extends claims and gives the [Place] of each. With a floor, it also gives
// each grant a new number.
func (k Keys) Check(claims []backend.Claim, floor int64) *Call {
	c := k.call(check, len(claims), 2)
	c.floor = floor
	for i := range claims {
		c.add(claims[i].Name, claims[i].ID, millis(claims[i].TTL))
	}
	return c
}

// Renew extends claims and gives the [Place] of each. With agree, it also makes
// each claim's Seq the number of its grant, and raises the counter to that.
func (k Keys) Renew(claims []backend.Claim, agree bool) *Call {
	c := k.call(renew, len(claims), 2)
	if agree {
		c.floor = 1
	}
	for i := range claims {
		c.add(claims[i].Name, claims[i].ID+" "+strconv.FormatInt(claims[i].Seq, 10)+" ", millis(claims[i].TTL))
	}
	return c
}

// Release removes claims. The [Place] of each that was there is granted. With a
// floor, it proposes that for the grants that follow.
func (k Keys) Release(claims []backend.Claim, floor int64) *Call {
	c := k.call(release, len(claims), 1)
	c.floor = floor
	for i := range claims {
		c.add(claims[i].Name, claims[i].ID)
	}
	return c
}

// Yield makes a claim wait with a ticket, if it waits or has the grant numbered seq.
func (k Keys) Yield(cl *backend.Claim, ticket, seq int64) *Call {
	c := k.call(yield, 1, 3)
	c.add(cl.Name, cl.ID, ticket, seq)
	return c
}

// SetValue rewrites a holder's record. Its [Place] is granted if it did. A Seq of
// 0 matches any grant.
func (k Keys) SetValue(cl *backend.Claim) *Call {
	c := k.call(write, 1, 4)
	c.add(cl.Name, cl.ID, optional(cl.Seq), "", layout.Record(&cl.Details))
	return c
}

// Remember stores a holder's result, and is otherwise like SetValue.
func (k Keys) Remember(cl *backend.Claim, result []byte, keep time.Duration) *Call {
	c := k.call(write, 1, 4)
	c.add(cl.Name, cl.ID, optional(cl.Seq), millis(keep), result)
	return c
}

// Inspect reads queues. Its reply has [Reply.Entries].
func (k Keys) Inspect(names []string) *Call {
	c := k.call(inspect, len(names), 0)
	for _, name := range names {
		c.add(name)
	}
	return c
}

// A Reply is a script's answer.
type Reply struct {
	all   int64 // if it is not 0, the place of every item
	items []any // as go-redis gives them
}

// A Place is where a claim is on one server. At most one of Seq and Ticket is set.
type Place struct {
	Seq, Ticket int64
	// Patience is how long a waiter may sleep before a holder could expire.
	Patience time.Duration
}

func placeOf(at int64) Place { return Place{Seq: max(at, 0), Ticket: max(-at, 0)} }

// Present says whether the claim is on the server.
func (p Place) Present() bool { return p.Seq > 0 || p.Ticket > 0 }

// AllHeld says that each claim of a Renew is granted with its own Seq, which its Place
// then does not give.
func (r Reply) AllHeld() bool { return r.all != 0 }

// Place returns item i's.
func (r Reply) Place(i int) Place {
	if r.all != 0 {
		return placeOf(r.all)
	}
	at, _ := r.items[2*i].(int64)
	wait, _ := r.items[2*i+1].(int64)
	p := placeOf(at)
	p.Patience = time.Duration(wait) * time.Millisecond
	return p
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
	return entries
}

func (c *Call) parse(value any) (r Reply, err error) {
	r.all, _ = value.(int64)
	r.items, _ = value.([]any)
	want := 2 * len(c.locks)
	if c.script == inspect {
		want, r.all = len(c.locks), 0
	}
	if r.all == 0 && len(r.items) != want {
		return r, fmt.Errorf("a script's reply has %d items, not %d", len(r.items), want)
	}
	return r, nil
}
