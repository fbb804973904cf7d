package redisq

import (
	"strconv"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/layout"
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
	// ReleasedTTL is the longest TTL among the claims of a Release.
	ReleasedTTL time.Duration

	keys        Keys
	script      *script
	floor       int64
	usesResults bool
	removes     bool // so that a second run would not find the claims
	locks       []string
	args        []any // as go-redis takes them
}

func (k Keys) call(s *script, items, argsEach int) *Call {
	return &Call{Counter: k.Counter(), keys: k, script: s, locks: make([]string, 0, items), args: make([]any, 0, items*argsEach)}
}

func (c *Call) add(name string, args ...any) {
	c.locks, c.args = append(c.locks, c.keys.Lock(name)), append(c.args, args...)
}

// Key is the key that a cluster routes the call by.
func (c *Call) Key() string { return c.Counter }

// command returns the call's arguments. With whole they have the script's source and not its
// hash, for a server that lacks the script.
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
			if c.usesResults {
				cmd = append(cmd, c.keys.side("r", key))
			}
		}
	}
	cmd[2] = len(cmd) - 3
	return append(append(cmd, c.keys.prefix, c.keys.client, len(c.locks), optional(c.floor), c.MinUptime.Milliseconds()), c.args...)
}

// optional turns 0 into the empty string, which the scripts take for no value.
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
		flags := 0
		if !cl.NoWait {
			flags = 1
		}
		if cl.SeeksResult {
			flags, c.usesResults = flags+2, true
		}
		c.add(cl.Name, cl.ID, cl.TTL.Milliseconds(), flags, layout.Record(&cl.Details))
	}
	return c
}

// Check extends claims and gives the [Place] of each. With a floor, it also gives
// each grant a new number.
func (k Keys) Check(claims []backend.Claim, floor int64) *Call {
	c := k.call(check, len(claims), 2)
	c.floor = floor
	for i := range claims {
		c.add(claims[i].Name, claims[i].ID, claims[i].TTL.Milliseconds())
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
		c.add(claims[i].Name, claims[i].ID+" "+strconv.FormatInt(claims[i].Seq, 10)+" ", claims[i].TTL.Milliseconds())
	}
	return c
}

// Release removes claims. The [Place] of each that was there is granted. With a
// floor, it proposes that for the grants that follow.
func (k Keys) Release(claims []backend.Claim, floor int64) *Call {
	c := k.call(release, len(claims), 1)
	c.floor, c.removes = floor, true
	for i := range claims {
		c.add(claims[i].Name, claims[i].ID)
		c.ReleasedTTL = max(c.ReleasedTTL, claims[i].TTL)
	}
	return c
}

// A Concession makes a claim wait with Ticket, if it waits or has the grant numbered Seq.
type Concession struct {
	Name, ID    string
	Ticket, Seq int64
}

// Yield carries out concessions.
func (k Keys) Yield(concessions []Concession) *Call {
	c := k.call(yield, len(concessions), 3)
	for _, y := range concessions {
		c.add(y.Name, y.ID, y.Ticket, y.Seq)
	}
	return c
}

// SetValue rewrites a holder's record. Its [Place] is granted if it did. A Seq of
// 0 matches any grant.
func (k Keys) SetValue(cl *backend.Claim) *Call {
	c := k.call(write, 1, 3)
	c.add(cl.Name, cl.ID, optional(cl.Seq), layout.Record(&cl.Details))
	return c
}

// Remember stores holders' results, and is otherwise like SetValue. With release, it also removes
// the claim of each result that it stores.
func (k Keys) Remember(memos []backend.Memo, release bool) *Call {
	c := k.call(remember, len(memos), 5)
	c.usesResults, c.removes = true, release
	for i := range memos {
		m := &memos[i]
		c.add(m.Name, m.ID, optional(m.Seq), m.Keep.Milliseconds(), m.Result, release)
	}
	return c
}

// Recall reads results. Its reply has [Reply.Result].
func (k Keys) Recall(names []string) *Call {
	c := k.read(recall, names)
	c.usesResults = true
	return c
}

// ReadResults is Recall, and its reply also has the time left.
func (k Keys) ReadResults(names []string) *Call {
	c := k.Recall(names)
	c.script = archived
	return c
}

// Forget removes a holder's result. Its [Place] is granted if the claim holds. With numbered, for
// results that start with a Seq and a space, it removes any that is not from a later holder, and
// for a while has Remember refuse an earlier holder's.
func (k Keys) Forget(cl *backend.Claim, numbered bool) *Call {
	c := k.call(forget, 1, 3)
	c.usesResults = true
	c.add(cl.Name, cl.ID, cl.Seq, numbered)
	return c
}

// Inspect reads queues. Its reply has [Reply.Entries].
func (k Keys) Inspect(names []string) *Call { return k.read(inspect, names) }

// Voters lists the holders of locks, at a cost that does not grow with their waiters. Its reply
// has [Reply.IDs].
func (k Keys) Voters(names []string) *Call { return k.read(voters, names) }

func (k Keys) read(s *script, names []string) *Call {
	c := k.call(s, len(names), 0)
	for _, name := range names {
		c.add(name)
	}
	return c
}
