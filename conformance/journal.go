package conformance

import (
	"log/slog"
	"strings"
	"sync"
	"time"
)

// journalLines is how many of the last lines a failure shows.
const journalLines = 12

// A journal keeps what a trial's clients logged, to explain a failure.
type journal struct {
	start time.Time

	mu    sync.Mutex
	lines []string
}

// logger returns a logger whose lines have the time since the trial's start.
func (j *journal) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(j, &slog.HandlerOptions{
		Level: slog.LevelDebug,
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			switch a.Key {
			case slog.TimeKey:
				return slog.Duration("at", time.Since(j.start).Round(time.Millisecond))
			case slog.LevelKey, "backend":
				return slog.Attr{}
			}
			return a
		},
	}))
}

func (j *journal) Write(line []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines[max(len(j.lines)-journalLines+1, 0):], string(line))
	return len(line), nil
}

// tail returns the last lines, as a suffix to a failure's text.
func (j *journal) tail() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.lines) == 0 {
		return ""
	}
	return "\nthe clients last logged:\n" + strings.TrimSpace(strings.Join(j.lines, ""))
}
