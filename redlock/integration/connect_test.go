package integration

import (
	"crypto/rand"
	"testing"

	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

func TestConnecting(t *testing.T) {
	t.Parallel()
	s := servers.Need(t, servers.RedLock, servers.Options{TLS: true, Auth: true})
	storetest.RefusesOddNames(t, s.URL(), "user:1", "user:a@b.com")
	storetest.StartsLazily(t, s.URLVia, s.Addrs()...)
	storetest.DoesWithoutAnyHost(t, s.URLVia, s.Addrs()...)
	storetest.RotatesPasswords(t, s, "app", func(publish func(string)) {
		password := rand.Text()
		storetest.Must(t, s.Redis(t.Context(), "ACL SETUSER app on ~* &* +@all resetpass >"+password))
		publish(password)
	})
	storetest.RotatesCertificates(t, s)
}
