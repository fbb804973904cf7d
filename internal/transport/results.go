package transport

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/engine"
	"github.com/anylock/anylock/internal/transport/lane"
)

// An errand is one item for a batch method of a backend.Recorder.
type errand[Q, R any] struct {
	awaited
	question Q
	answer   R
}

func (t *Transport) startResultLanes(recorder backend.Recorder) {
	t.recalls = newErrandLane(t, nil, distinctNames(recorder))
	t.memos = newErrandLane(t, func(e *errand[backend.Memo, backend.Remembered]) string { return e.question.Name }, recorder.RememberAll)
}

// BatchesResults says whether the driver is a backend.Recorder.
func (t *Transport) BatchesResults() bool { return t.memos != nil }

// Recall is Read for the result that is stored under a name.
func (t *Transport) Recall(ctx context.Context, abort <-chan struct{}, limit time.Duration, name string) (backend.Recalled, error) {
	e := &errand[string, backend.Recalled]{question: name}
	var err error
	if t.BatchesResults() {
		err = t.inOutage(ctx, limit, await(ctx, t, abort, t.recalls, e, limit))
	} else {
		err = t.Read(ctx, abort, limit, func(ctx context.Context) (err error) {
			e.answer.Result, e.answer.Found, err = t.conn.Recall(ctx, name)
			return err
		})
	}
	if err != nil {
		return backend.Recalled{}, err
	}
	return e.answer, nil
}

// Remember is Write for a memo, whose claim it may release. It needs BatchesResults.
func (t *Transport) Remember(m backend.Memo) (backend.Remembered, error) {
	e := &errand[backend.Memo, backend.Remembered]{question: m}
	if err := await(context.Background(), t, nil, t.memos, e, t.config.Timeout); err != nil {
		return backend.Remembered{}, err
	}
	return e.answer, nil
}

// distinctNames asks for each name once, since duplicates of one call tend to come together.
func distinctNames(recorder backend.Recorder) func(context.Context, []string, backend.Report[backend.Recalled]) error {
	return func(ctx context.Context, names []string, report backend.Report[backend.Recalled]) error {
		distinct := slices.Compact(slices.Sorted(slices.Values(names)))
		return recorder.RecallAll(ctx, distinct, func(j int, r backend.Recalled, err error) {
			for i, name := range names {
				if name == distinct[j] {
					report(i, backend.Recalled{Result: bytes.Clone(r.Result), Found: r.Found}, err)
				}
			}
		})
	}
}

func newErrandLane[Q, R any](t *Transport, key func(*errand[Q, R]) string, call func(context.Context, []Q, backend.Report[R]) error) *lane.Lane[*errand[Q, R]] {
	send := func(batch []*errand[Q, R]) lane.Outcome {
		ctx, cancel := context.WithTimeout(t.ctx, t.config.Timeout)
		defer cancel()
		questions := make([]Q, len(batch))
		for i, e := range batch {
			questions[i] = e.question
		}
		x := tally{Transport: t}
		err := x.begin(ctx)
		if err == nil {
			err = call(ctx, questions, func(i int, answer R, err error) {
				if e := batch[i]; e.MarkAnswered() {
					e.answer = answer
					e.done <- x.note(err)
				}
			})
		}
		return end(&x, batch, err, func(e *errand[Q, R], err error) { e.done <- err })
	}
	return lane.New(t.ctx, lane.Config[*errand[Q, R]]{
		Size: backend.MaxBatch, MinWindow: 1, MaxWindow: maxWindow, Timeout: t.config.Timeout, Key: key,
		Send: send,
		Drop: func(e *errand[Q, R]) { e.done <- engine.ErrUnsent },
	})
}
