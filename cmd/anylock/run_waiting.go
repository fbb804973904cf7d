package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/lockset"
	"github.com/anylock/anylock/internal/pace"
	"github.com/anylock/anylock/internal/text"
)

// A queue is that of a lock, or of a key of Once's.
type queue struct {
	client *anylock.Client
	name   string
	once   bool
}

func (q queue) String() string { return fmt.Sprintf("%.200q", q.name) }

func (q queue) inspect(ctx context.Context) (anylock.Status, error) {
	return lockset.Of(q.client, q.once).Inspect(ctx, q.name)
}

// holders returns "" if there are none, or the store does not say at once.
func (q queue) holders(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	status, _ := q.inspect(ctx)
	if len(status.Holders) == 0 {
		return ""
	}
	first := status.Holders[0]
	if first.Since.IsZero() {
		return "held by another library"
	}
	held := fmt.Sprintf("held by %s for %s", text.Show(first.Owner), ageOf(first))
	if more := len(status.Holders) - 1; more > 0 {
		held += fmt.Sprintf(", and by %d more", more)
	}
	return held
}

func (q queue) nameHolders(ctx context.Context, err error) error {
	if errors.Is(err, anylock.ErrLocked) {
		if holders := q.holders(ctx); holders != "" {
			return fmt.Errorf("%w: %s", err, holders)
		}
	}
	return err
}

// narrateWait says whom a wait is for, if it lasts and someone is watching.
func (r *runner) narrateWait(ctx context.Context, q queue) (end func()) {
	ctx, cancel := context.WithCancel(ctx)
	var narrator sync.WaitGroup
	narrator.Go(func() {
		for pause := 200 * time.Millisecond; r.talks && ctx.Err() == nil; pause *= 2 {
			pace.Sleep(ctx, pause, nil)
			// A slow store may have granted it to this run already.
			if holders := q.holders(ctx); holders != "" && !strings.HasPrefix(holders, "held by "+r.owner+" ") {
				warn("waiting for %s, %s", q, holders)
				return
			}
		}
	})
	return func() {
		cancel()
		narrator.Wait()
	}
}

// A failureReporter is a log that says once why attempts at the store fail, since a wait goes on through that.
type failureReporter struct{ failures atomic.Int64 }

func (*failureReporter) Enabled(context.Context, slog.Level) bool { return true }
func (f *failureReporter) WithAttrs([]slog.Attr) slog.Handler     { return f }
func (f *failureReporter) WithGroup(string) slog.Handler          { return f }

func (f *failureReporter) Handle(_ context.Context, record slog.Record) error {
	if record.Message == "anylock: attempt failed" && f.failures.Add(1) == 2 { // One may be only a broken connection.
		for attr := range record.Attrs {
			if attr.Key == "error" {
				warn("the store does not take the lock, so this keeps trying: %v", attr.Value)
			}
		}
	}
	return nil
}
