package engine

import (
	"time"

	"github.com/anylock/anylock/backend"
)

// Config is what an Engine knows of its client. The functions are its only sources of
// randomness and of news, so a test that supplies them can replay a run.
type Config struct {
	Info    backend.Info
	Owner   string
	Timeout time.Duration // the longest time for one attempt
	// Lookahead is how many waiting claims on a name stay alert beyond those that could be granted next.
	Lookahead int

	// NewID returns the ID for a new claim.
	NewID func() string
	// Backoff returns the pause after some failures in a row, from 1.
	Backoff func(failures int) time.Duration
	// Down says whether the store is known not to answer.
	Down func(now time.Time) bool
}

// An Engine makes all the decisions of one client. It is not safe for concurrent use.
type Engine struct {
	// Effects are what the methods have asked for. The caller carries them out and resets
	// them after each method.
	Effects Effects

	config Config
	origin time.Time // of timers
	phase  phase
	serial uint64 // the last number given out by nextSerial

	locks     map[string]*lock // by key; exactly those that a call or a claim refers to
	spare     *lock            // the last to leave locks, whose memory the next one uses
	calls     list[Call]       // all that are not done
	claims    list[claim]      // all that are not gone
	timers    timerHeap
	beats     map[time.Duration]*timer // the head of each ring, by its time
	spareBeat *timer                   // as spare is

	claimsIn [claimGone]int // the number of claims in each state
	occupied int            // holds whose holders may still be at work
	running  int            // functions between BeginWork and EndWork

	interrupted    bool  // see Interrupted
	renewalFailure error // of the last renewal, to explain a lapse
	closeFailure   error // of a removal that was given up because the client is closing
}

// New returns an Engine that holds nothing.
func New(now time.Time, config Config) *Engine {
	return &Engine{config: config, origin: now, locks: map[string]*lock{}, beats: map[time.Duration]*timer{}}
}

// nextSerial numbers events whose order matters, since the clock may give them the same time.
func (e *Engine) nextSerial() uint64 {
	e.serial++
	return e.serial
}

// Effects must be carried out in the order of the fields. A holder is thus told that its lease
// has ended before a release is sent or the next holder is woken.
type Effects struct {
	End     []Holder   // whose leases have ended
	Cancel  []*Request // watches that are to be answered now
	Send    []*Request
	Wake    []Caller // whose calls are done
	Notices []Notice
}

// Reset empties the Effects, and keeps their memory for the next.
func (f *Effects) Reset() {
	f.End, f.Cancel, f.Send = emptied(f.End), emptied(f.Cancel), emptied(f.Send)
	f.Wake, f.Notices = emptied(f.Wake), emptied(f.Notices)
}

func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}

// A Caller waits for a Call. The Engine only hands it back in Effects.
type Caller interface{ Wake() }

// A Holder has a Lease. The Engine only hands it back in Effects.
type Holder interface{ End() }

// A Notice is something worth logging.
type Notice struct {
	Kind  NoticeKind
	Name  string
	Token int64
	Err   error
}

// NoticeKind says what a Notice is about.
type NoticeKind uint8

// The kinds of Notice.
const (
	AttemptFailed NoticeKind = iota
	HoldLost
)
