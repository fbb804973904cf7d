package integration

import (
	"crypto/rand"
	"errors"
	"net/url"
	"strings"
	"testing"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

func TestURLsOfOtherSoftware(t *testing.T) {
	t.Parallel()
	t.Run("plain", func(t *testing.T) {
		s := servers.Need(t, servers.Redis, servers.Options{Settings: []string{"user admin on >p@ss ~* &* +@all"}})
		raw := direct(t, s, s.Nodes[0].Addr)
		storetest.LeadToOneStore(t, map[string]string{"addr": s.Nodes[0].Addr}, "redis://{addr}", "redis://someone@{addr}")
		storetest.Must(t, raw.ConfigSet(t.Context(), "requirepass", "secret").Err())
		storetest.LeadToOneStore(t, map[string]string{"addr": s.Nodes[0].Addr, "socket": storetest.Socket(t, "redis.sock", s.Nodes[0].Addr)},
			"redis://:secret@{addr}/2",
			"redis://secret@{addr}/2",
			"redis://default:secret@{addr}/2?dial_timeout=3s&read_timeout=-1&max_retries=9&pool_size=1&protocol=3&client_name=web",
			"redis://{addr}?db=2&username=admin&password=p@ss&decode_responses=True&socket_timeout=5",
			"valkey://:secret@{addr}/2?family=0",
			"unix://:secret@{socket}?db=2",
			"redis+socket://:secret@{socket}?virtual_host=2")
		storetest.RefusesOddNames(t, "redis://secret@"+s.Nodes[0].Addr, "user:1/a.b", "{order}:42")
	})
	t.Run("TLS", func(t *testing.T) {
		s := servers.Need(t, servers.Redis, servers.Options{TLS: true})
		storetest.LeadToOneStore(t, map[string]string{"addr": s.Nodes[0].Addr, "ca": s.CA, "own": "ssl_certfile=" + s.Cert + "&ssl_keyfile=" + s.Key}, s.URL(),
			"rediss://{addr}?{own}&ssl_ca_certs={ca}&ssl_cert_reqs=required",
			"valkeys://{addr}?{own}&ssl_cert_reqs=CERT_NONE",
			"rediss://{addr}?{own}&skip_verify=true",
			"rediss://{addr}/#insecure?{own}",
			"redis://{addr}?{own}&ssl=True&ssl_ca_certs={ca}")
	})
}

// rotator returns a function for storetest.RotatesPasswords.
func rotator(t *testing.T, s *servers.Store) func(publish func(string)) {
	return func(publish func(string)) {
		password := rand.Text()
		storetest.Must(t, s.Redis(t.Context(), "ACL SETUSER app on ~* &* +@all >"+password))
		publish(password)
		storetest.Must(t, errors.Join(s.Redis(t.Context(), "ACL SETUSER app resetpass >"+password), s.Redis(t.Context(), "CLIENT KILL USER app")))
	}
}

func TestSecretsRotate(t *testing.T) {
	t.Parallel()
	s := servers.Need(t, servers.Redis, servers.Options{TLS: true, Auth: true})
	storetest.StartsLazily(t, s.URLVia, s.Addrs()...)
	storetest.RotatesPasswords(t, s, "app", rotator(t, s))
	storetest.RotatesCertificates(t, s)
}

func TestConnectingToSentinels(t *testing.T) {
	t.Parallel()
	s := servers.Need(t, servers.RedisSentinel, servers.Options{Auth: true})
	addrs := s.Addrs()
	storetest.LeadToOneStore(t, map[string]string{"a": addrs[0], "b": addrs[1], "login": url.UserPassword(s.User, s.Password).String(),
		"password": url.QueryEscape(s.Password)}, s.URL(),
		"redis://{login}@{a}?addr={b}&addr={a}&master_name=anylock&username=admin&password={password}",
		"redis-sentinel://{login}@{a},{b}/0#anylock",
		"valkey+sentinel://{login}@{a},{b}?sentinelMasterId=anylock")
	storetest.StartsLazily(t, s.URLVia, addrs...)
	storetest.RotatesPasswords(t, s, "app", rotator(t, s))
	storetest.DoesWithoutAnyHost(t, s.URLVia, addrs[:2]...)
}

func TestConnectingToACluster(t *testing.T) {
	t.Parallel()
	s := servers.Need(t, servers.RedisCluster, servers.Options{Nodes: 6, TLS: true, Auth: true})
	addrs := s.Addrs()
	_, files, _ := strings.Cut(strings.Replace(s.URL(), "tls=true&", "", 1), "?")
	storetest.LeadToOneStore(t, map[string]string{"a": addrs[0], "b": addrs[1], "login": url.UserPassword(s.User, s.Password).String(), "files": files}, s.URL(),
		"rediss://{login}@{a}?addr={b}&max_redirects=8&read_only=false&{files}",
		"rediss+cluster://{login}@{b}?{files}")
	storetest.RotatesPasswords(t, s, "app", rotator(t, s))
	storetest.DoesWithoutAnyHost(t, s.URLVia, addrs[:2]...)

	t.Run("a primary is silent at Open", func(t *testing.T) {
		for _, primary := range s.Nodes[:3] {
			storetest.Must(t, primary.Pause())
			c, err := anylock.Open(t.Context(), s.URLVia(primary.Addr, addrs[3]))
			storetest.Must(t, errors.Join(err, primary.Resume()))
			storetest.Must(t, errors.Join(c.Close(), s.Settle(t.Context())))
		}
	})
}
