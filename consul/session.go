package consul

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/sessions"
)

type session struct {
	*conn
	id string
}

var ttlRange = regexp.MustCompile(`must be between \[([^=]+)=`)

// createSession makes a session with at least the given TTL, and returns the TTL it got.
func (c *conn) createSession(ctx context.Context, entry api.SessionEntry, ttl time.Duration) (session, time.Duration, error) {
	ttl = max(ttl, time.Duration(c.minTTL.Load()))
	// A lock delay of 0 would be left out and mean 15 s, but -1 is sent as 0.
	entry.Name, entry.TTL, entry.LockDelay = "anylock", ttl.String(), -1
	if entry.Behavior == api.SessionBehaviorRelease {
		entry.LockDelay = min(ttl, longestLockDelay)
	}
	done, err := c.takeTurn(ctx)
	if err != nil {
		return session{}, 0, err
	}
	// Health checks could end the session while its holder believes in it.
	id, _, err := c.client.Session().CreateNoChecks(&entry, writing(ctx))
	if done(); err == nil {
		return session{c, id}, ttl, nil
	}
	if m := ttlRange.FindStringSubmatch(err.Error()); m != nil {
		if least, _ := time.ParseDuration(m[1]); least > ttl {
			c.minTTL.Store(int64(least))
			return c.createSession(ctx, entry, least)
		}
	}
	return session{}, 0, err
}

func (s session) ID() string { return s.id }

func (s session) KeepAlive(ctx context.Context) error { return s.keepAlive(ctx, s.id) }

func (c *conn) keepAlive(ctx context.Context, id string) error {
	done, err := c.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer done()
	entry, _, err := c.client.Session().Renew(id, writing(ctx))
	if err != nil || entry != nil {
		return err
	}
	// A new leader answers renewals before it has applied its log, so it may not know a session
	// that exists. Only a consistent read proves that the session has ended.
	switch entry, _, err = c.client.Session().Info(id, consistent(ctx)); {
	case err != nil:
		return err
	case entry != nil:
		return errors.New("the leader did not yet know the session")
	}
	return sessions.ErrGone
}

func (s session) End(ctx context.Context) error {
	_, err := s.client.Session().Destroy(s.id, writing(ctx))
	return err
}

func (s session) Present(ctx context.Context, claims []backend.Claim) ([]bool, error) {
	present, failures := make([]bool, len(claims)), make(sessions.ClaimErrors, len(claims))
	for i, o := range s.applyIf(ctx, claims, unchanged, func(*backend.Claim, string) []api.KVTxnOp { return nil }) {
		present[i], failures[i] = o.found, o.err
	}
	if cmp.Or(failures...) != nil {
		return present, failures
	}
	return present, nil
}
