package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/anylock/anylock"
)

// A front is the process of a run that its caller sees.
type front struct {
	pid, group int
	life       context.Context // ends if it is killed, and is not this process
	// suspend stops its process group, and returns when that has been continued.
	suspend func()
	// done tells it that nothing is left to stop.
	done func()
}

// A runner is one "run" that has its client.
type runner struct {
	*runFlags
	client     *anylock.Client
	url, owner string
	front      *front
	start      time.Time
	talks      bool // someone is watching
	nest       nest
	leases     []*anylock.Lease // that the command runs under
}

func (f *runFlags) run(ctx context.Context, s *store) error {
	if _, err := exec.LookPath(f.argv[0]); err != nil && !errors.Is(err, exec.ErrDot) {
		return cannotRun(err)
	}
	front, err := findFront(ctx)
	if front == nil {
		return err
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // A message that nobody reads must not end the run.
	err = f.keepLock(ctx, s, front)
	front.done()
	return err
}

func (f *runFlags) keepLock(ctx context.Context, s *store, front *front) (err error) {
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	defer context.AfterFunc(front.life, abandon)()

	host, _ := os.Hostname()
	r := &runner{runFlags: f, front: front, owner: fmt.Sprintf("%.200s:%d", host, front.pid), start: time.Now(),
		talks: f.verbose || term.IsTerminal(int(os.Stderr.Fd())), nest: inheritedNest()}
	if r.url, err = s.url(); err != nil {
		return err
	}
	opts := []anylock.ClientOption{anylock.WithLogger(slog.New(&failureReporter{}))}
	if !strings.Contains(r.url, "owner=") {
		opts = append(opts, anylock.WithOwner(r.owner))
	}
	if r.ttl.set { // ZooKeeper has a TTL only for the client
		opts = append(opts, anylock.WithDefaultTTL(r.ttl.Duration))
	}
	err = useURL(ctx, r.url, r.start.Add(r.wait.Duration), func(c *anylock.Client) error {
		if r.client = c; c.Backend() == "memory" {
			warn("mem:// excludes no other process")
		}
		if r.onceKey != "" || r.oncePer.set {
			return r.once(ctx)
		}
		return r.lockAndRun(ctx)
	}, opts...)
	if errors.Is(err, anylock.ErrLocked) {
		if r.busyCode == 0 && !r.talks {
			return nil
		}
		return exit{code: r.busyCode, err: err}
	}
	return err
}

func cannotRun(err error) error {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exit{code: 127, err: err}
	}
	return exit{code: 126, err: err}
}

func (r *runner) lockOptions() []anylock.Option {
	opts := []anylock.Option{r.waitOption()}
	if r.shared {
		opts = append(opts, anylock.Shared())
	}
	if r.permits != 1 {
		opts = append(opts, anylock.Permits(r.permits))
	}
	if r.fair {
		opts = append(opts, anylock.Fair())
	}
	if r.maxHold.set {
		opts = append(opts, anylock.WithMaxHold(r.maxHold.Duration))
	}
	return opts
}

func (r *runner) waitOption() anylock.Option {
	if !r.wait.set {
		return nil
	}
	return anylock.WithWait(time.Until(r.start.Add(r.wait.Duration)))
}

func (r *runner) lockAndRun(ctx context.Context) error {
	q := queue{r.client, r.name, false}
	switch token, err := r.meetEnclosing(ctx, q); {
	case err != nil:
		return err
	case token != 0:
		return r.runCommand(ctx, token)
	}
	endWait := r.narrateWait(ctx, q)
	lease, err := r.client.Lock(ctx, r.name, r.lockOptions()...)
	if endWait(); err != nil {
		return q.nameHolders(ctx, err)
	}
	r.hold(q, lease)
	err = r.runCommand(ctx, lease.Token())
	if unlockErr := r.client.Unlock(ctx, lease); errors.Is(unlockErr, anylock.ErrLost) && !errors.Is(err, anylock.ErrLost) {
		return unlockErr
	}
	return err
}

func (r *runner) runCommand(ctx context.Context, token int64) error {
	child := exec.Command(r.argv[0], r.argv[1:]...)
	if errors.Is(child.Err, exec.ErrDot) { // A shell runs what the user's PATH finds in the current folder.
		child.Err = nil
	}
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
	child.Env = append(os.Environ(), "ANYLOCK_NAME="+r.name, "ANYLOCK_TOKEN="+strconv.FormatInt(token, 10), "ANYLOCK_URL="+r.url, r.nest.variable())

	held, lose := context.WithCancel(context.Background())
	defer lose()
	for _, lease := range r.leases {
		defer context.AfterFunc(lease.Context(), lose)()
	}
	ended, err := r.supervise(ctx, child, held)
	switch lost := r.lost(); {
	case lost != nil:
		return lost
	case err != nil:
		return err
	case ended.code != 0:
		return ended
	}
	return nil
}

func (r *runner) lost() error {
	for _, lease := range r.leases {
		if err := lease.Err(); err != nil {
			return err
		}
	}
	return nil
}

// safeUntil returns when the command must be killed, after a loss at the given time. It leaves a twentieth
// of the TTL for that. The grace after a forced release is as short, since another may hold the lock already.
func (r *runner) safeUntil(lostAt time.Time) time.Time {
	until := lostAt.Add(24 * time.Hour)
	if r.killAfter.set {
		until = lostAt.Add(r.killAfter.Duration)
	}
	for _, lease := range r.leases {
		end := lostAt.Add(lease.TTL() / 20)
		if expires := lease.Expires(); !expires.IsZero() {
			end = expires.Add(-lease.TTL() / 20)
		}
		if end.Before(until) {
			until = end
		}
	}
	return until
}
