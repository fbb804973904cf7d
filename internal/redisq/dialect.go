package redisq

import (
	"strings"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
	"github.com/anylock/anylock/internal/layout"
)

// Dialect returns what other Redis clients put in their URLs. adapt, unless it is nil, goes first.
func Dialect(adapt func(*backend.URL) error) dsn.Dialect {
	return dsn.Dialect{
		PassesOn: true, Sockets: true, LonePassword: true, Alphabet: new(layout.Redis),
		Synonyms: [][2]string{
			{"ssl", "tls"}, {"ssl_ca_certs", "tls_ca"}, {"ssl_ca_path", "tls_ca"}, {"ssl_certfile", "tls_cert"}, {"ssl_keyfile", "tls_key"},
			{"ssl_cert_reqs=none", "tls_verify=none"}, {"ssl_cert_reqs=CERT_NONE", "tls_verify=none"},
			{"skip_verify=true", "tls_verify=none"}, {"verifyPeer=NONE", "tls_verify=none"},
			{"ssl_check_hostname=false", "tls_verify=ca"}, {"verifyPeer=CA", "tls_verify=ca"},
			{"ssl_cert_reqs", "tls=true"}, {"ssl_check_hostname", "tls=true"}, {"verifyPeer", "tls=true"},
			{"sentinel_username", "sentinel_user"}, {"database", "db"}, {"virtual_host", "db"}, {"clientName", "client_name"},
		},
		Refused: map[string]string{
			"read_only=true": dsn.ReadsReplicas, "route_by_latency=true": dsn.ReadsReplicas, "route_randomly=true": dsn.ReadsReplicas,
			"replica_only=true": dsn.ReadsReplicas, "read_from_replicas=true": dsn.ReadsReplicas,
			"role=slave": dsn.ReadsReplicas, "role=replica": dsn.ReadsReplicas,
		},
		// By line: what is left of those above; go-redis's for a cluster or sentinels; redis-py; Node's clients; the rest.
		Ignored: `skip_verify read_only route_by_latency route_randomly replica_only read_from_replicas role
			max_redirects route_by_latency_tolerance failing_timeout_seconds use_disconnected_replicas unstable_resp3 disable_identity identity_suffix
			socket_timeout socket_connect_timeout socket_keepalive retry_on_timeout health_check_interval max_connections decode_responses encoding
			family connectTimeout commandTimeout keepAlive lazyConnect maxRetriesPerRequest enableReadyCheck enableOfflineQueue
			protocol client_cache read_write_timeout persistent libraryName libraryVersion`,
		Adapt: func(u *backend.URL) error {
			if adapt != nil {
				if err := adapt(u); err != nil {
					return err
				}
			}
			dsn.TakeCredentials(u)
			return nil
		},
	}
}

// CutFragment removes what follows a # in the last host or the path.
func CutFragment(u *backend.URL) (fragment string) {
	end := &u.Path
	if u.Path == "" && len(u.Hosts) > 0 {
		end = &u.Hosts[len(u.Hosts)-1]
	}
	*end, fragment, _ = strings.Cut(*end, "#")
	u.Path = strings.TrimRight(u.Path, "/")
	return fragment
}
