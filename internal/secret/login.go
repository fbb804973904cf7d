package secret

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/anylock/anylock/internal/pace"
)

// A Source gives the credentials for a new connection or login.
type Source = func(context.Context) (user, password string, err error)

// A Login is what a Source gave.
type Login struct{ User, Password string }

// A SourceError is the failure of a function of the user's, whose text says nothing about the store.
type SourceError struct{ Err error }

func (e *SourceError) Error() string { return "getting the credentials: " + e.Err.Error() }
func (e *SourceError) Unwrap() error { return e.Err }

// Guard makes a function of the user's safe for a driver to call. Calls that overlap share one, which
// may take until timeout or the end of life. Each returns when its own context ends, and a panic becomes an error.
func Guard(life context.Context, timeout time.Duration, get Source) Source {
	var flight singleflight.Group
	return func(ctx context.Context) (user, password string, err error) {
		result := flight.DoChan("", func() (_ any, err error) {
			defer func() {
				if p := recover(); p != nil {
					err = fmt.Errorf("panic: %v", p)
				}
			}()
			shared, cancel := context.WithTimeout(life, timeout)
			defer cancel()
			user, password, err := get(shared)
			return Login{user, password}, err
		})
		select {
		case r := <-result:
			if err = r.Err; err == nil {
				login := r.Val.(Login)
				return login.User, login.Password, nil
			}
		case <-ctx.Done():
			err = ctx.Err()
		}
		return "", "", &SourceError{err}
	}
}

const (
	maxAge = 5 * time.Second
	// refreshWait is how long a request waits for a Source while it has credentials that may still do.
	refreshWait = 20 * time.Millisecond
)

// A Cache has the credentials for a store that has no logins at which to ask for them.
type Cache struct {
	Source  Source
	Timeout time.Duration // for Source

	login atomic.Pointer[Login]
	asked atomic.Pointer[time.Time]
}

// Get returns credentials, and asks Source again if it has not done so for maxAge.
func (c *Cache) Get(ctx context.Context) (Login, error) {
	if c.login.Load() == nil {
		return c.Refresh(ctx)
	}
	if asked := c.asked.Load(); time.Since(*asked) > maxAge && c.asked.CompareAndSwap(asked, new(time.Now())) {
		done := make(chan struct{})
		go func() {
			defer close(done)
			ctx, cancel := context.WithTimeout(context.Background(), c.Timeout)
			defer cancel()
			_, _ = c.Refresh(ctx) // If the store then refuses the old ones, its caller asks again.
		}()
		pace.Sleep(ctx, refreshWait, done)
	}
	return *c.login.Load(), nil
}

// Refresh asks Source now.
func (c *Cache) Refresh(ctx context.Context) (login Login, err error) {
	c.asked.Store(new(time.Now()))
	if login.User, login.Password, err = c.Source(ctx); err == nil {
		c.login.Store(new(login))
	}
	return login, err
}

// Do calls try with credentials. If the store refuses those and Source has others by now, it calls it again.
func (c *Cache) Do(ctx context.Context, try func(Login) error, refused func(error) bool) error {
	login, err := c.Get(ctx)
	if err != nil {
		return err
	}
	refusal := try(login)
	if refusal == nil || !refused(refusal) {
		return refusal
	}
	switch latest, err := c.Refresh(ctx); {
	case err != nil:
		return err
	case latest != login:
		return try(latest)
	}
	return refusal
}
