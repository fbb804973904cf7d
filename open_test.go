package anylock_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/memory"
)

func TestALazyOpenNeedsNoStore(t *testing.T) {
	store := memory.Named(t.Name())
	store.SetDown(true)
	defer store.SetDown(false)
	_, err := anylock.Open(t.Context(), "mem://"+t.Name())
	is(t, err, anylock.ErrUnavailable)
	_, err = anylock.Open(t.Context(), "mem://"+t.Name()+"?ttl=soon", anylock.Lazy())
	is(t, err, anylock.ErrInvalid)
	c, err := anylock.Open(t.Context(), "mem://"+t.Name(), anylock.Lazy())
	is(t, err, nil)
	defer c.Close()
	is(t, c.Ping(t.Context()), anylock.ErrUnavailable)
}

// The driver "older" is someone else's, from before credentials could change. Its Open tells what it was given.
func init() {
	backend.Register("older", backend.Driver{Params: []string{"connect"}, Open: func(u backend.URL) (backend.Backend, error) {
		return nil, fmt.Errorf("%s, %d bytes, %v", u.User, len(u.Password), u.Params)
	}})
}

func TestAnOlderDriverKeepsItsParametersAndGetsCredentials(t *testing.T) {
	_, err := anylock.Open(t.Context(), "older://me@host?connect=fast", anylock.WithCredentials(func(context.Context) (string, string, error) { return "", "hunter2", nil }))
	says(t, err, anylock.ErrInvalid, "me, 7 bytes, map[connect:fast]")
	_, err = anylock.Open(t.Context(), "older://host", anylock.WithCredentials(func(context.Context) (string, string, error) { return "", "", errors.New("sealed") }))
	says(t, err, anylock.ErrUnavailable, "sealed")
}

func TestNewTakesNoCredentials(t *testing.T) {
	_, err := anylock.New(memory.New(), anylock.WithCredentials(func(context.Context) (string, string, error) { return "", "", nil }))
	says(t, err, anylock.ErrInvalid, "is for Open")
}

func says(t *testing.T, err, kind error, text string) {
	t.Helper()
	if is(t, err, kind); !strings.Contains(err.Error(), text) {
		t.Errorf("the error %q does not say %q", err, text)
	}
}
