package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/dsn"
	"github.com/anylock/anylock/internal/pace"
)

// A store is where the locks are, by the flag or the environment.
type store struct {
	flags *pflag.FlagSet
	flag  string
}

// given does not take an empty setting for none: a script that meant to give a store
// must not run under a lock that covers one machine.
func (s *store) given() (url string, ok bool) {
	if s.flags.Changed("url") {
		return s.flag, true
	}
	return os.LookupEnv("ANYLOCK_URL")
}

func (s *store) url() (string, error) {
	if u, ok := s.given(); ok {
		return u, nil
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("give --url or ANYLOCK_URL, since there is no folder for this user: %w", err)
	}
	dir := filepath.Join(cache, "anylock", "locks")
	warn("no --url or ANYLOCK_URL, so locks are in %s and cover this machine only", dir)
	return (&url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(dir), "/")}).String(), nil
}

// noteMisplacedURL warns of a name that looks like a store, though it may be meant.
func noteMisplacedURL(name string) {
	if dsn.NamesStore(name) {
		warn("the argument is taken as a lock's name; a store goes in --url")
	}
}

// use runs fn with a client.
func (s *store) use(ctx context.Context, fn func(*anylock.Client) error, opts ...anylock.ClientOption) error {
	u, err := s.url()
	if err != nil {
		return err
	}
	return useURL(ctx, u, time.Time{}, fn, opts...)
}

// useURL goes on trying a store that is unavailable until the given time.
func useURL(ctx context.Context, u string, retryUntil time.Time, fn func(*anylock.Client) error, opts ...anylock.ClientOption) error {
	c, err := anylock.Open(ctx, u, opts...)
	for failures := 1; errors.Is(err, anylock.ErrUnavailable) && time.Now().Before(retryUntil); failures++ {
		pace.Sleep(ctx, pace.Backoff(failures), nil)
		c, err = anylock.Open(ctx, u, opts...)
	}
	if err != nil {
		return err
	}
	defer func() {
		if err := c.Close(); err != nil {
			warn("a claim is left to expire: %v", err)
		}
	}()
	return fn(c)
}
