package consul

import (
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

func (c *conn) CreateSession(ctx context.Context, ttl time.Duration) (sessions.Session, time.Duration, error) {
	ttl = max(ttl, time.Duration(c.minTTL.Load()))
	// Health checks could end the session while its holder believes in it. A lock
	// delay of 0 would be left out and mean 15 s, but -1 is sent as 0.
	id, _, err := c.client.Session().CreateNoChecks(&api.SessionEntry{
		Name: "anylock", TTL: ttl.String(), Behavior: api.SessionBehaviorDelete, LockDelay: -1,
	}, writing(ctx))
	if err == nil {
		return session{c, id}, ttl, nil
	}
	if m := ttlRange.FindStringSubmatch(err.Error()); m != nil {
		if least, _ := time.ParseDuration(m[1]); least > ttl {
			c.minTTL.Store(int64(least))
			return c.CreateSession(ctx, least)
		}
	}
	return nil, 0, err
}

func (s session) ID() string { return s.id }

func (s session) KeepAlive(ctx context.Context) error {
	entry, _, err := s.client.Session().Renew(s.id, writing(ctx))
	if err != nil || entry != nil {
		return err
	}
	// A new leader answers a renewal before it has read its log.
	switch entry, _, err = s.client.Session().Info(s.id, consistent(ctx)); {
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

func (s session) Present(ctx context.Context, claims []backend.Claim) (present []bool, err error) {
	present = make([]bool, len(claims))
	for i, p := range s.whileThere(ctx, claims, func(*backend.Claim, string) []api.KVTxnOp { return nil }) {
		if present[i], err = p.outcome(); err != nil {
			return nil, err
		}
	}
	return present, nil
}
