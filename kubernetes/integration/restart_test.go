package integration

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/storetest"
)

// An API server that has just started knows no roles for a moment. Removing the binding makes that moment last.
func (c cluster) refusalAfterAnOutage(t *testing.T) {
	name, token := c.newAccount(t)
	route := storetest.Relay(t, c.Nodes[0].Addr)
	client := storetest.Open(t, strings.Replace(storetest.As(c.Store, "", token), c.Nodes[0].Addr, route.Addr(), 1))
	c.do(t, http.MethodDelete, rbac+"rolebindings/"+name, "")
	storetest.Eventually(t, "the account has no rights", func() bool { return !c.admits(t, token) })
	storetest.Is(t, client.Ping(t.Context()), anylock.ErrDenied)

	route.Refuse()
	storetest.Is(t, client.Ping(t.Context()), anylock.ErrUnavailable)
	route.Heal()
	var err error
	storetest.Eventually(t, "the server answers", func() bool {
		err = client.Ping(t.Context())
		return err != nil && strings.Contains(err.Error(), "403 Forbidden")
	})
	storetest.Is(t, err, anylock.ErrUnavailable)
	storetest.Eventually(t, "the refusal is believed", func() bool { return errors.Is(client.Ping(t.Context()), anylock.ErrDenied) })
}
