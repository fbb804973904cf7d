package consul

import (
	"context"
	"errors"
	"fmt"
)

// errNoTurn marks the error of a request that was never sent.
var errNoTurn = errors.New("too many of the client's requests are unanswered")

type urgentKey struct{}

// urgent marks the context of a holder's call. It goes with the context because holders and
// others share all the steps that lead to a request.
func urgent(ctx context.Context) context.Context { return context.WithValue(ctx, urgentKey{}, true) }

// takeTurn waits until a request is one of at most maxOrdinary, unless it is urgent.
func (c *conn) takeTurn(ctx context.Context) (done func(), err error) {
	if ctx.Value(urgentKey{}) != nil {
		return func() {}, nil
	}
	if err := c.ordinary.Acquire(ctx, 1); err != nil {
		return nil, fmt.Errorf("%w: %w", errNoTurn, err)
	}
	return func() { c.ordinary.Release(1) }, nil
}
