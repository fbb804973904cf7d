// Command anylock runs commands under distributed locks, and shows and frees them.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime/debug"
	"strings"
	"syscall"
	"unicode"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/all"
)

// The exit codes, as in sysexits.h.
const (
	exitFailure     = 1
	exitUsage       = 64
	exitUnavailable = 69
	exitLost        = 70
	exitBusy        = 75
	exitSignal      = 128
)

// An exit ends the program with a code, and says why if err is set.
type exit struct {
	code int
	err  error
	// interrupted is set if Ctrl-C ended a command that had the terminal.
	interrupted bool
}

func (e exit) Error() string {
	if e.err == nil {
		return fmt.Sprint("exit status ", e.code)
	}
	return e.err.Error()
}

func main() {
	logging.Disable()
	// A signal ends any wait. While a command runs, it goes to that instead.
	ctx, interrupt := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, stopSignals()...)
	go func() { interrupt(exit{code: exitSignal + int((<-signals).(syscall.Signal))}) }()

	err := newRoot().ExecuteContext(ctx)
	if errors.Is(err, context.Canceled) && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	e := exitOf(err)
	if e.err != nil {
		warn("%v", e.err)
	}
	if e.interrupted {
		passInterrupt()
	}
	os.Exit(e.code)
}

// stopSignals leaves out one that is ignored, as under nohup, so that it stays so.
func stopSignals() []os.Signal {
	signals := []os.Signal{syscall.SIGTERM}
	for _, s := range []os.Signal{syscall.SIGINT, syscall.SIGHUP} {
		if !signal.Ignored(s) {
			signals = append(signals, s)
		}
	}
	return append(signals, syscall.SIGQUIT)
}

func exitOf(err error) exit {
	var e exit
	switch {
	case err == nil:
	case errors.Is(err, anylock.ErrLost):
		e = exit{code: exitLost, err: err}
	case errors.As(err, &e):
	case errors.Is(err, anylock.ErrUnavailable), errors.Is(err, anylock.ErrDenied):
		e = exit{code: exitUnavailable, err: err}
	case errors.Is(err, anylock.ErrNotHeld):
		e = exit{code: exitFailure, err: err}
	default: // ErrInvalid, and cobra's errors
		e = exit{code: exitUsage, err: err}
	}
	return e
}

// A URL in the wrong place comes back in an error about the arguments. Each line is a form that may have a secret.
var strayURL = regexp.MustCompile(`(?i)` + strings.Join([]string{
	`(://)\S*(?::\S*@|token=|pass\w*=|pwd=|from=)\S*`,
	`((?:redis|valkey|redlock|sentinel|unix)[\w+-]*://)\S*@\S*`, // a password without a user
	`(:)[^\s/].*@(?:tcp[46]?\(|unix\(|/)\S*`,                    // MySQL's DSN
	`(password\s*=).*`,                                          // libpq's keywords
}, "|"))

func warn(format string, args ...any) {
	message := strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, strayURL.ReplaceAllString(fmt.Sprintf(format, args...), "$1$2$3$4…"))
	fmt.Fprintln(os.Stderr, "anylock: "+strings.TrimPrefix(message, "anylock: "))
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "anylock",
		Short: "Distributed locks on Redis, etcd, ZooKeeper, MySQL, PostgreSQL, Kubernetes and more",
		Example: `  export ANYLOCK_URL=redis://localhost
  anylock run backup -- ./backup.sh
  anylock list`,
		SilenceUsage: true, SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %q", err, cmd.CommandPath()+" --help")
	})
	s := &store{flags: root.PersistentFlags()}
	s.flags.StringVar(&s.flag, "url", "", "the store (default $ANYLOCK_URL, or else a folder on this machine)")
	root.AddCommand(newRun(s), newList(s), newInspect(s), newUnlock(s), newResults(s), newForget(s), newConsole(s), newCompare(s), newMove(s), newSchema(), newRaft(s),
		&cobra.Command{Use: "version", Short: "Print the version", Args: exactly(0), Run: printVersion})
	root.InitDefaultHelpCmd()
	if help, _, err := root.Find([]string{"help"}); err == nil { // which would succeed with any topic
		help.Args = func(_ *cobra.Command, args []string) error {
			_, _, err := root.Find(args)
			return err
		}
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		root.Version = info.Main.Version + " " + info.GoVersion
	}
	return root
}

func printVersion(cmd *cobra.Command, _ []string) { fmt.Println("anylock version", cmd.Root().Version) }

// exactly does not repeat the arguments, since one may be a URL with a password.
func exactly(n int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != n {
			return fmt.Errorf("wrong number of arguments; usage: %s", cmd.UseLine())
		}
		return nil
	}
}
