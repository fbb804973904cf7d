package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
)

// seconds is a duration that may also be a bare number, as flock(1) takes it, or start with days.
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

var days = regexp.MustCompile(`^\d{1,5}d`)

func (s *seconds) Set(text string) (err error) {
	text = days.ReplaceAllStringFunc(text, func(text string) string {
		n, _ := strconv.Atoi(text[:len(text)-1]) // It is a few digits.
		return fmt.Sprint(24*n, "h")
	})
	s.Duration, err = dsn.Duration(map[string]string{"it": text}, "it", 0)
	if s.set = true; err != nil {
		return errors.New("write seconds, or a duration such as 500ms, 2m, 24h or 7d")
	}
	return nil
}

// runFlags are what "run" has been asked for.
type runFlags struct {
	name string
	argv []string

	nonblock, shared, fair, reenter, leave, verbose bool
	permits, busyCode                               int
	wait, ttl, maxHold, killAfter, oncePer, keep    seconds
	onceKey, script                                 string
}

const runHelp = `Run waits for the lock, runs the command, and releases the lock when that has ended.
It takes the flags of flock(1), except -u and the form with a file descriptor.

The command gets ANYLOCK_NAME, ANYLOCK_URL, and the fencing token in ANYLOCK_TOKEN.
Signals are passed on to it. If the lock is lost, the command and its descendants get
TERM, and then KILL. So do any processes that it leaves behind, unless you give -o.

Exit codes: the command's own, or 128 plus the signal that ended it; 75 the lock is
busy; 69 the store is unavailable or denies access; 70 the lock was lost; 64 wrong
usage; 126 or 127 the command cannot be run.`

func newRun(s *store) *cobra.Command {
	var r runFlags
	cmd := &cobra.Command{
		Use: "run [flags] NAME [--] COMMAND...", Short: "Run a command under a lock", Long: runHelp,
		Example: `  anylock run backup ./backup.sh --full
  anylock run -w 30 deploy -c 'make build && make deploy'
  anylock run --permits 3 exports -- ./export.sh
  anylock run --once "$(date +%F)" --keep 7d invoices ./send.sh

  # The same crontab line on many hosts runs once an hour:
  0 * * * * anylock run --once-per 1h report -- ./report.sh`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			f := cmd.Flags()
			if len(args) > 0 { // Flags may also stand between the name and the command.
				if err := f.Parse(args[1:]); err != nil {
					return cmd.FlagErrorFunc()(cmd, err)
				}
				r.name, r.argv = args[0], f.Args()
			}
			switch {
			case f.Changed("help"):
				return cmd.Help()
			case f.Changed("version"):
				printVersion(cmd, nil)
				return nil
			case f.Changed("command") && len(r.argv) > 0:
				return errors.New("-c takes the whole command as one argument")
			case f.Changed("command"):
				r.argv = []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh"), "-c", r.script}
			}
			if err := r.check(f); err != nil {
				return err
			}
			return r.run(cmd.Context(), s)
		},
	}
	r.declare(cmd.Flags())
	return cmd
}

func (r *runFlags) declare(f *pflag.FlagSet) {
	f.SetInterspersed(false)
	aliases := map[string]string{"timeout": "wait", "nb": "nonblock", "nonblocking": "nonblock"}
	f.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(cmp.Or(aliases[name], name))
	})
	exclusive := func(string) error { // The last of -s and -x counts, as for flock.
		r.shared = false
		return nil
	}
	f.BoolVarP(&r.nonblock, "nonblock", "n", false, "fail rather than wait")
	f.VarP(&r.wait, "wait", "w", "fail after waiting this long, such as 30 or 2m; also --timeout")
	f.BoolVarP(&r.shared, "shared", "s", false, "take a read lock")
	f.BoolFuncP("exclusive", "x", "take an exclusive lock, which is the default; also -e", exclusive)
	f.BoolFuncP("e", "e", "", exclusive)
	f.IntVarP(&r.busyCode, "conflict-exit-code", "E", exitBusy, "the exit code when -n or -w finds the lock busy")
	f.StringVarP(&r.script, "command", "c", "", "run this with $SHELL -c")
	f.BoolVarP(&r.leave, "close", "o", false, "let what the command leaves in the background run on without the lock")
	f.BoolP("no-fork", "F", false, "has no effect, since anylock must stay to renew the lock")
	f.BoolP("unlock", "u", false, "")
	f.BoolP("version", "V", false, "print the version")
	f.BoolVar(&r.verbose, "verbose", false, "say what it waits for and why it skips, as it does on a terminal")
	f.Var(&r.ttl, "ttl", "how long the lock outlives a dead holder (default the URL's, or 15s)")
	f.IntVar(&r.permits, "permits", 1, "let this many commands hold the lock")
	f.BoolVar(&r.fair, "fair", false, "be served in order of arrival")
	f.BoolVar(&r.reenter, "reenter", false, "go on without waiting if an enclosing run holds the lock")
	f.Var(&r.maxHold, "max-hold", "stop the command after this long")
	f.Var(&r.killAfter, "kill-after", "the time from TERM to KILL; after a lost lock, KILL comes sooner if someone else could get the lock")
	f.StringVar(&r.onceKey, "once", "", "skip the command and exit with 0 if it has already succeeded for this `key`, such as the date")
	r.keep.Duration = 24 * time.Hour
	f.Var(&r.keep, "keep", "for how long --once remembers its key (default 24h)")
	f.Var(&r.oncePer, "once-per", "like --once, with the start time as the key, rounded to the nearest multiple of this period in UTC")
	f.Lookup("e").Hidden, f.Lookup("unlock").Hidden = true, true
}

func (r *runFlags) check(f *pflag.FlagSet) error {
	_, notDescriptor := strconv.Atoi(r.name)
	switch {
	case f.Changed("unlock"), len(r.argv) == 0 && notDescriptor == nil:
		return errors.New("flock's -u and its form with a file descriptor cannot work, since there would be no command to stop if the lock were lost; " +
			"give the commands to run, or let the script run itself with: [ \"$ANYLOCK_NAME\" = NAME ] || exec anylock run NAME \"$0\" \"$@\"")
	case r.name == "" || len(r.argv) == 0:
		return errors.New("a name and a command are needed; usage: anylock run [flags] NAME [--] COMMAND")
	case f.Changed("permits") && (f.Changed("shared") || f.Changed("exclusive")):
		return errors.New("--permits cannot be combined with -s or -x")
	case r.reenter && r.maxHold.set:
		return errors.New("--reenter cannot be combined with --max-hold; give that to the enclosing run")
	case r.busyCode < 0 || r.busyCode > 255:
		return errors.New("-E must be from 0 to 255")
	case f.Changed("once") && (r.onceKey == "" || r.oncePer.set):
		return errors.New("--once needs a key, and cannot be combined with --once-per")
	case r.keep.set && (r.onceKey == "" || r.keep.Duration < time.Second || r.keep.Duration > backend.MaxKeep):
		return errors.New("--keep is for --once, and must be from 1s to 366d")
	case r.oncePer.set && (r.oncePer.Duration < time.Second || r.oncePer.Duration > 365*24*time.Hour):
		return errors.New("--once-per must be from 1s to 365d")
	}
	if r.nonblock {
		r.wait = seconds{set: true}
	}
	return nil
}
