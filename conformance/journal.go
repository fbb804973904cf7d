package conformance

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/anylock/anylock"
)

// journalLines is how many of the last lines a failure shows.
const journalLines = 12

// clock is the time of day, so that a failure can be matched with the servers' logs.
func clock(at time.Time) string { return at.Format("15:04:05.000") }

// A journal keeps the last lines of a log, to explain a failure.
type journal struct {
	mu    sync.Mutex
	lines []string
}

func (j *journal) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(j, &slog.HandlerOptions{
		Level: slog.LevelDebug,
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			switch a.Key {
			case slog.TimeKey:
				return slog.String("at", clock(time.Now()))
			case slog.LevelKey, "backend":
				return slog.Attr{}
			}
			return a
		},
	}))
}

func (j *journal) note(format string, args ...any) {
	_, _ = fmt.Fprintln(j, clock(time.Now()), fmt.Sprintf(format, args...))
}

func (j *journal) Write(line []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines[max(len(j.lines)-journalLines+1, 0):], string(line))
	return len(line), nil
}

// tail returns the last lines under a heading, as a suffix to a failure's text.
func (j *journal) tail(heading string) string {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.lines) == 0 {
		return ""
	}
	return "\n" + heading + ":\n" + strings.TrimSpace(strings.Join(j.lines, ""))
}

type holderKey struct{}

// as returns a context for an acquire on c. A lease keeps its acquire's values, so a
// failure can then say whose it is.
func (t *trial) as(ctx context.Context, c *anylock.Client) context.Context {
	t.mu.Lock()
	defer t.mu.Unlock()
	return context.WithValue(ctx, holderKey{}, t.names[c])
}

func holder(lease *anylock.Lease) string {
	name, _ := lease.Context().Value(holderKey{}).(string)
	return fmt.Sprintf("%s (token %d)", name, lease.Token())
}

func twoHolders(first, second *anylock.Lease, at time.Time) string {
	return fmt.Sprintf("promise 1 is broken, with two holders at once: at %s %s was granted %.40q before %s was told of a loss",
		clock(at), holder(second), second.Name(), holder(first))
}

// follows checks the token of a lease that was granted after another.
func (t *trial) follows(earlier, later *anylock.Lease) {
	t.expect(later.Token() > earlier.Token(), "promise 2 is broken, with a token that fell: on %.40q %s came after %s",
		later.Name(), holder(later), holder(earlier))
}
