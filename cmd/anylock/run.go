package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/dsn"
)

// seconds is a duration that may also be a bare number, as flock(1) takes it.
type seconds struct {
	time.Duration
	set bool
}

func (*seconds) Type() string { return "duration" }

func (s *seconds) String() string {
	if !s.set {
		return ""
	}
	return s.Duration.String()
}

func (s *seconds) Set(text string) (err error) {
	s.Duration, err = dsn.Duration(map[string]string{"it": text}, "it", 0)
	if s.set = true; err != nil {
		return errors.New("write seconds, or a duration such as 500ms, 2m or 24h")
	}
	return nil
}

type runner struct {
	nonblock, shared, fair      bool
	permits, busyCode           int
	wait, ttl, maxHold, oncePer seconds
}

func newRun(s *store) *cobra.Command {
	var r runner
	cmd := &cobra.Command{
		Use:   "run [flags] NAME -- COMMAND...",
		Short: "Run a command under a lock",
		Long: `Run waits for the lock, runs the command, and releases the lock when that has ended.
The command gets ANYLOCK_NAME, and the fencing token in ANYLOCK_TOKEN. Signals are
passed on to it. If the lock is being lost, its process group gets TERM, and then KILL.

Exit codes: the command's own, or 128 plus the signal that ended it; 75 the lock is
busy; 69 the store is unavailable or denies access; 70 the lock was lost; 64 wrong
usage; 126 or 127 the command cannot be run.`,
		Example: `  anylock run backup -- ./backup.sh --full
  anylock run -w 30 deploy -- make deploy
  anylock run --permits 3 exports -- ./export.sh

  # The same crontab line on many hosts runs once an hour:
  0 * * * * anylock run --once-per 1h report -- ./report.sh`,
		DisableFlagsInUseLine: true,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return fmt.Errorf("a name, -- and a command are needed; usage: %s", cmd.UseLine())
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			return r.run(cmd.Context(), s, args[0], args[1:], cmd.Flags().Changed("permits"))
		},
	}
	f := cmd.Flags()
	f.BoolVarP(&r.nonblock, "nonblock", "n", false, "fail rather than wait")
	f.VarP(&r.wait, "wait", "w", "fail after waiting this long, such as 30 or 2m")
	f.BoolVarP(&r.shared, "shared", "s", false, "take a read lock")
	f.BoolP("exclusive", "x", false, "take an exclusive lock, which is the default")
	f.IntVarP(&r.busyCode, "conflict-exit-code", "E", exitBusy, "the exit code when -n or -w finds the lock busy")
	f.Var(&r.ttl, "ttl", "how long the lock outlives a dead holder (default the URL's, or 15s)")
	f.IntVar(&r.permits, "permits", 1, "let this many commands hold the lock")
	f.BoolVar(&r.fair, "fair", false, "be served in order of arrival")
	f.Var(&r.maxHold, "max-hold", "stop the command after this long")
	f.Var(&r.oncePer, "once-per", "succeed once for each such period, by the nearest UTC boundary; exit 0 if that is done")
	cmd.MarkFlagsMutuallyExclusive("nonblock", "wait")
	cmd.MarkFlagsMutuallyExclusive("shared", "permits", "exclusive")
	return cmd
}

func (r *runner) run(ctx context.Context, s *store, name string, argv []string, permits bool) error {
	switch {
	case r.busyCode < 0 || r.busyCode > 255:
		return errors.New("-E must be from 0 to 255")
	case r.oncePer.set && (r.oncePer.Duration < time.Second || r.oncePer.Duration > 365*24*time.Hour):
		return errors.New("--once-per must be from 1s to 8760h")
	}
	if _, err := exec.LookPath(argv[0]); err != nil {
		return cannotRun(err)
	}
	start := time.Now()
	giveUp := start.Add(r.wait.Duration)
	s.retryUntil = giveUp

	var client []anylock.ClientOption
	if r.ttl.set { // ZooKeeper has a TTL only for the client
		client = append(client, anylock.WithDefaultTTL(r.ttl.Duration))
	}
	err := s.use(ctx, func(c *anylock.Client) error {
		if c.Backend() == "memory" {
			warn("mem:// excludes no other process")
		}
		locked := func(ctx context.Context) error {
			lease, err := c.Lock(ctx, name, append(r.lockOptions(permits), r.waitOption(giveUp))...)
			if err != nil {
				return err
			}
			return r.under(ctx, c, lease, argv)
		}
		if !r.oncePer.set {
			return locked(ctx)
		}
		return r.once(ctx, c, tickKey(name, r.oncePer.Duration, start), giveUp, locked)
	}, client...)
	if errors.Is(err, anylock.ErrLocked) {
		if r.busyCode == 0 {
			return nil
		}
		return exit{code: r.busyCode, err: err}
	}
	return err
}

// tickKey is stored, so hosts on different releases must agree on it.
func tickKey(name string, period time.Duration, now time.Time) string {
	return name + "@" + period.String() + "@" + now.Round(period).UTC().Format(time.RFC3339)
}

func cannotRun(err error) error {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exit{code: 127, err: err}
	}
	return exit{code: 126, err: err}
}

func (r *runner) lockOptions(permits bool) (opts []anylock.Option) {
	if r.shared {
		opts = append(opts, anylock.Shared())
	}
	if permits {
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

func (r *runner) waitOption(giveUp time.Time) anylock.Option {
	if !r.nonblock && !r.wait.set {
		return nil
	}
	return anylock.WithWait(time.Until(giveUp))
}

func (r *runner) once(ctx context.Context, c *anylock.Client, key string, giveUp time.Time, locked func(context.Context) error) error {
	// The extra hour is for hosts that are late.
	_, _, err := c.Once(ctx, key, r.oncePer.Duration+time.Hour, func(ctx context.Context) ([]byte, error) {
		return nil, locked(ctx)
	}, r.waitOption(giveUp))
	if errors.Is(err, anylock.ErrUnrecorded) {
		warn("another host may run the command again: %v", err)
		return nil
	}
	return err
}

// under runs the command and then unlocks the lease.
func (r *runner) under(ctx context.Context, c *anylock.Client, lease *anylock.Lease, argv []string) error {
	child := exec.Command(argv[0], argv[1:]...)
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
	child.Env = append(os.Environ(), "ANYLOCK_NAME="+lease.Name(), "ANYLOCK_TOKEN="+strconv.FormatInt(lease.Token(), 10))

	// Under --once-per, ctx ends also when the tick's own lock is lost.
	held, lose := context.WithCancel(lease.Context())
	defer lose()
	defer context.AfterFunc(ctx, func() {
		if errors.Is(context.Cause(ctx), anylock.ErrLost) {
			lose()
		}
	})()
	// A lease ends a tenth of its TTL before the store lets anyone else in.
	ended, err := supervise(ctx, child, held, lease.TTL()/20)
	lost := anylock.Check(lease.Context())
	if unlockErr := c.Unlock(ctx, lease); lost == nil && errors.Is(unlockErr, anylock.ErrLost) {
		lost = unlockErr
	}
	switch {
	case lost != nil:
		return lost
	case err != nil:
		return err
	case ended.code != 0:
		return ended
	}
	return nil
}
