// Package election picks one leader among processes, on any backend.
//
// An election is a lock whose holder publishes a value, such as its address.
// Candidates lead in the order in which they began to campaign.
package election

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/pace"
)

// lookEvery is how often Observe asks the store.
const lookEvery = 200 * time.Millisecond

// An Election is one name's election. It is safe for concurrent use.
type Election struct {
	client *anylock.Client
	name   string
	opts   []anylock.Option
}

// Leader is who leads. It is zero when nobody does.
type Leader struct {
	Value []byte
	// Token is the fencing token of the term, greater than every earlier term's.
	Token int64
}

// New returns the election on the lock with that name. opts apply to each
// campaign; [anylock.WithTTL] sets how long a dead leader's term lasts.
func New(c *anylock.Client, name string, opts ...anylock.Option) *Election {
	return &Election{client: c, name: name, opts: slices.Clone(opts)}
}

// campaignOptions make a campaign an exclusive claim of its own. Shared in e.opts is then an error.
func (e *Election) campaignOptions(value []byte) []anylock.Option {
	return append(slices.Clip(e.opts), anylock.Fair(), anylock.Permits(1), anylock.WithValue(value))
}

func (e *Election) errLocal() error {
	return &anylock.Error{Op: "campaign", Name: e.name, Backend: e.client.Backend(),
		Err: fmt.Errorf("%w: a local lease elects nobody", anylock.ErrUnavailable)}
}

// Campaign waits until this candidate leads or ctx ends. value has at most 4 KiB. ctx bounds the wait,
// not the term.
func (e *Election) Campaign(ctx context.Context, value []byte) (*Term, error) {
	lease, err := e.client.Lock(anylock.WithoutLeases(ctx), e.name, e.campaignOptions(value)...)
	if err != nil {
		return nil, err
	}
	if lease.Local() {
		return nil, errors.Join(e.errLocal(), e.client.Unlock(ctx, lease))
	}
	return &Term{e.client, lease}, nil
}

// Run campaigns, and calls lead with a context that ends when the term or ctx does.
// If the term was lost, Run campaigns again once lead has returned. Otherwise it
// resigns and returns lead's error.
func (e *Election) Run(ctx context.Context, value []byte, lead func(context.Context) error) error {
	for {
		var lease *anylock.Lease
		var led error
		err := anylock.Do(anylock.WithoutLeases(ctx), e.client, e.name, func(ctx context.Context) error {
			lease, _ = anylock.FromContext(ctx, e.name)
			if lease.Local() {
				return e.errLocal()
			}
			led = lead(ctx)
			return led
		}, e.campaignOptions(value)...)
		// The loss may show only at the release, and lead may have lost some other lock.
		lost := lease != nil && (errors.Is(lease.Err(), anylock.ErrLost) || errors.Is(err, anylock.ErrLost) && !errors.Is(led, anylock.ErrLost))
		if !lost {
			return err
		}
	}
}

// Leader returns who leads now.
func (e *Election) Leader(ctx context.Context) (Leader, error) {
	status, err := e.client.Inspect(ctx, e.name)
	if err != nil || len(status.Holders) == 0 {
		return Leader{}, err
	}
	return Leader{Value: status.Holders[0].Value, Token: status.Holders[0].Token}, nil
}

// Observe yields the current leader and then each change, until ctx ends. It looks five times a
// second, so it may miss a very short term. It yields nothing during an outage, so the last leader
// that it gave may then be out of date. Any other error is the last thing it yields.
func (e *Election) Observe(ctx context.Context) iter.Seq2[Leader, error] {
	return func(yield func(Leader, error) bool) {
		var last *Leader
		for ; ; pace.Sleep(ctx, lookEvery, nil) {
			now, err := e.Leader(ctx)
			switch {
			case ctx.Err() != nil:
				return
			case errors.Is(err, anylock.ErrUnavailable):
			case err != nil:
				yield(Leader{}, err)
				return
			case last == nil || last.Token != now.Token || !bytes.Equal(last.Value, now.Value):
				last = &Leader{Value: bytes.Clone(now.Value), Token: now.Token}
				if !yield(now, nil) {
					return
				}
			}
		}
	}
}

// A Term is a candidate's time as the leader.
type Term struct {
	client *anylock.Client
	lease  *anylock.Lease
}

// Context ends when the term does. In an outage, that is before anyone else can lead.
func (t *Term) Context() context.Context { return t.lease.Context() }

// Token returns the term's fencing token.
func (t *Term) Token() int64 { return t.lease.Token() }

// Proclaim changes the leader's value, and keeps the term and its token.
func (t *Term) Proclaim(ctx context.Context, value []byte) error { return t.lease.SetValue(ctx, value) }

// Resign ends the term, so that the next candidate leads. Its errors are those of
// [anylock.Client.Unlock].
func (t *Term) Resign(ctx context.Context) error { return t.client.Unlock(ctx, t.lease) }
