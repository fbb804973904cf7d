package integration

import (
	"crypto/rand"
	"errors"
	"testing"

	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

func TestConnecting(t *testing.T) {
	t.Parallel()
	s := servers.Need(t, servers.Etcd, servers.Options{})
	addr := s.Nodes[0].Addr
	storetest.LeadToOneStore(t, map[string]string{"addr": addr, "socket": storetest.Socket(t, "etcd.sock", addr)}, s.URL(),
		"etcd3://{addr}?dial-timeout=5s", "etcd+http://{addr}", "etcd://{addr},etcd://{addr}", "etcd+unix://{socket}")
	storetest.RefusesOddNames(t, s.URL(), "job_1", "jobs/1")
	storetest.StartsLazily(t, s.URLVia, addr)
	storetest.DoesWithoutAnyHost(t, s.URLVia, addr, addr)
}

func TestSecretsRotate(t *testing.T) {
	t.Parallel()
	s := servers.Need(t, servers.Etcd, servers.Options{TLS: true, Auth: true})
	admin, ctx := direct(t, s), t.Context()
	storetest.Must(t, errors.Join(errOf(admin.UserAdd(ctx, "app", "unused")), errOf(admin.UserGrantRole(ctx, "app", "root"))))
	storetest.RotatesPasswords(t, s, "app", func(publish func(string)) {
		password := rand.Text()
		publish(password)
		storetest.Must(t, errOf(admin.UserChangePassword(ctx, "app", password)))
	})
	storetest.Must(t, admin.Close())
	storetest.RotatesCertificates(t, s)
}
