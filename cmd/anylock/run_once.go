package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/text"
)

// tickKey is stored, so hosts on different releases must agree on it.
func tickKey(name string, period time.Duration, now time.Time) string {
	return name + "@" + period.String() + "@" + now.Round(period).UTC().Format(time.RFC3339)
}

func (r *runner) once(ctx context.Context) error {
	key, keep := r.name+"@"+r.onceKey, r.keep.Duration
	if r.oncePer.set {
		key, keep = tickKey(r.name, r.oncePer.Duration, r.start), r.oncePer.Duration+time.Hour // The hour is for hosts that are late.
		if warning := r.oddStart(key); warning != "" {
			warn("%s", warning)
		}
	}
	q := queue{r.client, key, true}
	if _, err := r.meetEnclosing(ctx, q); err != nil {
		return err
	}
	endWait := r.narrateWait(ctx, q)
	result, ran, err := r.client.Once(ctx, key, keep, func(ctx context.Context) ([]byte, error) {
		endWait()
		lease, _ := anylock.Current(ctx)
		r.hold(q, lease)
		err := r.lockAndRun(ctx)
		return fmt.Appendf(nil, "%s at %s", r.owner, time.Now().UTC().Format(time.RFC3339)), err
	}, r.waitOption())
	switch endWait(); {
	case errors.Is(err, anylock.ErrUnrecorded):
		warn("another host may run the command again: %v", err)
		return nil
	case !ran && err != nil:
		return q.nameHolders(ctx, err)
	case !ran && r.talks:
		by := ""
		if len(result) > 0 {
			by = fmt.Sprintf(" by %.300s", text.Show(string(result)))
		}
		warn(`skipped, since %s was done%s; "anylock forget" with that key lets it run again`, text.Show(key), by)
	}
	return err
}

// oddStart warns of a start that may not count for the period that its user has in mind.
func (r *runner) oddStart(key string) string {
	period := r.oncePer.Duration
	switch early := r.start.Round(period).Sub(r.start); {
	case early.Abs() > period/20*9:
		return fmt.Sprintf("this start is near the midpoint between two boundaries of --once-per, so a slightly different clock or a change to summer time would count it "+
			"for another period than %s; move the start, or use --once with a key such as the date", text.Show(key))
	case early > period/10 && r.talks:
		return fmt.Sprintf("this run counts for the coming boundary, as %s, so a run at that time will be skipped", text.Show(key))
	}
	return ""
}
