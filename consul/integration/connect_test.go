package integration

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

func TestConnecting(t *testing.T) {
	t.Parallel()
	s := servers.Need(t, servers.Consul, servers.Options{})
	addr := s.Nodes[0].Addr
	storetest.LeadToOneStore(t, map[string]string{"addr": addr, "socket": storetest.Socket(t, "consul.sock", addr)}, s.URL(),
		"consul://{addr}?dc=dc1&scheme=http", "consul+http://{addr}", "consul+unix://{socket}")
	storetest.RefusesOddNames(t, s.URL(), "job_1", "jobs/1")
	storetest.StartsLazily(t, s.URLVia, addr)
	storetest.DoesWithoutAnyHost(t, s.URLVia, addr, addr)
}

func TestSecretsRotate(t *testing.T) {
	s := servers.Need(t, servers.Consul, servers.Options{TLS: true, Auth: true, Durable: true})
	acl := direct(t, s).ACL()
	var old *api.ACLToken
	rotate := func(publish func(string)) {
		next, _, err := acl.TokenCreate(&api.ACLToken{Policies: []*api.ACLTokenPolicyLink{{Name: "global-management"}}}, nil)
		storetest.Must(t, err)
		if publish(next.SecretID); old != nil {
			_, err = acl.TokenDelete(old.AccessorID, nil)
			storetest.Must(t, err)
		}
		old = next
	}
	storetest.RotatesPasswords(t, s, "", rotate)

	t.Run("the environment's files", func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "token")
		publish := func(token string) { storetest.Must(t, os.WriteFile(file, []byte(token+"\n"), 0o600)) }
		rotate(publish)
		for name, value := range map[string]string{"HTTP_TOKEN_FILE": file, "CACERT": s.CA, "CLIENT_CERT": s.Cert, "CLIENT_KEY": s.Key} {
			t.Setenv("CONSUL_"+name, value)
		}
		c := storetest.Open(t, "consul://"+s.Nodes[0].Addr+"?tls=true")
		held := storetest.Lock(t, c, "x")
		rotate(publish)
		storetest.Must(t, c.Unlock(t.Context(), held))

		t.Setenv("CONSUL_HTTP_SSL_VERIFY", "false")
		_ = storetest.Refused(t, "consul://"+s.Nodes[0].Addr+"?tls_server_name=other.invalid", anylock.ErrDenied, "")

		storetest.Must(t, os.Truncate(file, 2<<20))
		if err := storetest.Refused(t, s.URL(), anylock.ErrInvalid, ""); !strings.Contains(err.Error(), "1 MiB") {
			t.Errorf("the error does not give the limit: %v", err)
		}
	})
	storetest.RotatesCertificates(t, s)
}
