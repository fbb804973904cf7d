package integration

import (
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/consul"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

func TestTooFewRights(t *testing.T) {
	t.Parallel()
	s := servers.Need(t, servers.Consul, servers.Options{Auth: true})
	raw, admin := direct(t, s), storetest.Open(t, s.URL())
	// New sends no Ping, which would already refuse most of these tokens.
	open := func(t *testing.T, rules string) *anylock.Client {
		token, _ := newToken(t, s, rules+"\n"+sessionRights)
		client, err := api.NewClient(&api.Config{Address: s.Nodes[0].Addr, Token: token})
		storetest.Must(t, err)
		return storetest.Over(t, consul.New(client))(anylock.WithTimeout(20 * time.Second))
	}

	t.Run("a hidden writer", func(t *testing.T) {
		storetest.Lock(t, admin, "written")
		c := open(t, `key_prefix "anylock/written/" { policy = "write" }`)
		_, err := c.TryLock(t.Context(), "written", anylock.Shared())
		storetest.Is(t, err, anylock.ErrDenied)
		_, err = c.Inspect(t.Context(), "written")
		storetest.Is(t, err, anylock.ErrDenied)
		storetest.Queue(t, admin, "written", 0)
	})
	t.Run("a hidden reader", func(t *testing.T) {
		storetest.Lock(t, admin, "read", anylock.Shared())
		c := open(t, `key "anylock/read" { policy = "write" }`)
		_, err := c.TryLock(t.Context(), "read")
		storetest.Is(t, err, anylock.ErrDenied)
		_, err = c.Inspect(t.Context(), "read")
		storetest.Is(t, err, anylock.ErrDenied)
	})
	t.Run("a hidden list", func(t *testing.T) {
		storetest.Lock(t, admin, "listed")
		var failure error
		for _, err := range open(t, "").List(t.Context(), "") {
			failure = err
		}
		storetest.Is(t, failure, anylock.ErrDenied)
	})
	t.Run("refused acquires share a session", func(t *testing.T) {
		before, _, err := raw.Session().List(nil)
		storetest.Must(t, err)
		c := open(t, strings.Replace(keyRights, "write", "read", 1))
		for range 10 {
			_, err := c.TryLock(t.Context(), "x")
			storetest.Is(t, err, anylock.ErrDenied)
		}
		after, _, err := raw.Session().List(nil)
		if storetest.Must(t, err); len(after) > len(before)+1 {
			t.Errorf("%d sessions became %d", len(before), len(after))
		}
	})
	t.Run("losing the right to one lock loses no other", func(t *testing.T) {
		token, policy := newToken(t, s, keyRights+sessionRights)
		c := storetest.Open(t, storetest.As(s, "", token)+"&ttl=4")
		kept, revoked := storetest.Lock(t, c, "kept"), storetest.Lock(t, c, "revoked")
		policy.Rules += `key_prefix "anylock/revoked" { policy = "deny" }`
		_, _, err := raw.ACL().PolicyUpdate(policy, nil)
		storetest.Must(t, err)
		storetest.Eventually(t, "the revoked lock is lost", func() bool { return revoked.Err() != nil })
		time.Sleep(time.Second)
		storetest.Must(t, kept.Err())
	})
}
