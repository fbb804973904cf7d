package integration

import (
	"crypto/rand"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

func TestConnecting(t *testing.T) {
	t.Parallel()
	s := servers.Need(t, servers.ZooKeeper, servers.Options{})
	addr := s.Nodes[0].Addr
	storetest.LeadToOneStore(t, map[string]string{"addr": addr, "down": servers.Addresses(t, 1)[0]}, s.URL(), "zookeeper://{down}?backup={addr}")
	storetest.RefusesOddNames(t, s.URL(), "job_1", "jobs/1")
	storetest.StartsLazily(t, s.URLVia, addr)
	storetest.DoesWithoutAnyHost(t, s.URLVia, addr, addr)
}

// It follows docs/backends/zookeeper.md.
func TestSecretsRotate(t *testing.T) {
	t.Parallel()
	s := servers.Need(t, servers.ZooKeeper, servers.Options{TLS: true, Auth: true})
	raw := direct(t, s)
	storetest.Must(t, raw.AddAuth("digest", []byte(s.User+":"+s.Password)))
	admin := zk.DigestACL(zk.PermAll, s.User, s.Password)
	storetest.Must(t, errOf(raw.Create("/anylock", nil, 0, admin)))
	var setAll func(path string, acl []zk.ACL)
	setAll = func(path string, acl []zk.ACL) {
		storetest.Must(t, errOf(raw.SetACL(path, acl, -1)))
		children, _, err := raw.Children(path)
		storetest.Must(t, err)
		for _, child := range children {
			setAll(path+"/"+child, acl)
		}
	}
	var old []zk.ACL
	storetest.RotatesPasswords(t, s, "app", func(publish func(string)) {
		password := rand.Text()
		next := zk.DigestACL(zk.PermAll, "app", password)
		setAll("/anylock", append(append(old, next...), admin...))
		publish(password)
		old = next
		setAll("/anylock", append(next, admin...))
	})
	raw.Close()
	storetest.RotatesCertificates(t, s)
}
