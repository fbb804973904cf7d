package all_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	_ "github.com/anylock/anylock/all"
	"github.com/anylock/anylock/internal/dsn"
)

// read gives a URL to its driver, which does not connect, and describes where it leads.
func read(url string) (string, error) {
	target, err := dsn.Parse(url, &dsn.Options{})
	if err == nil {
		_, err = target.Driver.Open(target.URL)
	}
	u, checks := target.URL, "plain"
	switch {
	case u.TLS == nil:
	case u.TLS.VerifyConnection != nil:
		checks = "ca"
	case u.TLS.InsecureSkipVerify:
		checks = "none"
	default:
		checks = "full"
	}
	return fmt.Sprintf("%s %s:%s@%s%s %s", u.Scheme, u.User, u.Password, strings.Join(u.Hosts, ","), u.Path, checks), err
}

func TestWhereURLsLead(t *testing.T) {
	for url, want := range map[string]string{
		"rediss://default:pw@h?tls=false":                      "rediss default:pw@h:6379 full",
		"redis://pw@h":                                         "redis :pw@h:6379 plain",
		"valkeys://h/1?ssl_cert_reqs=required":                 "redis :@h:6379/1 full",
		"rediss://h?ssl_check_hostname=False":                  "rediss :@h:6379 ca",
		"rediss+cluster://a,b":                                 "redis+cluster :@a:6379,b:6379 full",
		"rediss://a:1?addr=b:2&addr=c:3":                       "redis+cluster :@a:1,b:2,c:3 full",
		"redis://s:spw@a?master_name=m&username=u&password=pw": "redis+sentinel u:pw@a:26379 plain",
		"rediss+sentinel://a?master=m":                         "redis+sentinel :@a:26379 full",
		"unix:///run/a%25b.sock?db=1":                          "redis :@/run/a%b.sock plain",
		"redis://h?ssl":                                        "redis :@h:6379 full",
		"redis://h?tls=false&ssl=yes":                          "redis :@h:6379 full",
		"redis://h?ssl_cert_reqs=required":                     "redis :@h:6379 full",
		"sentinel://a/mymaster/2?sentinel_username=s":          "redis+sentinel :@a:26379/2 plain",
		"redlocks://a,b,c":                                     "redlock :@a:6379,b:6379,c:6379 full",

		"mysql://u:pw@h/db?ssl-mode=REQUIRED":                           "mysql u:pw@h:3306/db none",
		"mysql://u@h/db?ssl-mode=REQUIRED&tls=true":                     "mysql u:@h:3306/db full",
		"mysql://u@h/db?ssl-mode=REQUIRED&sslaccept=strict":             "mysql u:@h:3306/db full",
		"mysql://u@h/db?ssl-mode=REQUIRED&tls_server_name=n":            "mysql u:@h:3306/db full",
		"jdbc:mysql://h/db?useSSL=true":                                 "mysql :@h:3306/db none",
		"jdbc:mariadb://h/db?useSsl=true&User=u&Password=pw":            "mysql u:pw@h:3306/db full",
		"jdbc:mariadb://h/db?useSsl=true&trustServerCertificate=true":   "mysql :@h:3306/db none",
		"root:p@w@/db?parseTime=true":                                   "mysql root:p@w@127.0.0.1:3306/db plain",
		"mysql://u@h/db?sslMode=verify-ca":                              "mysql u:@h:3306/db ca",
		"mysql://u@h/db?ssl-mode=REQUIRED&tls_verify=full":              "mysql u:@h:3306/db full",
		`mysql://u@h/db?ssl={"rejectUnauthorized":true}`:                "mysql u:@h:3306/db full",
		"jdbc:mysql://h/db?useSSL=true&verifyServerCertificate=true":    "mysql :@h:3306/db ca",
		"jdbc:mysql://h/db?user=me@server&password=pw&useSSL=false":     "mysql me@server:pw@h:3306/db plain",
		"u:p@/?&%@tcp(h:1)/db?tls=true&strict=true":                     "mysql u:p@/?&%@h:1/db full",
		"u@unix(/cloudsql/project:region:name)/db":                      "mysql u:@/cloudsql/project:region:name/db plain",
		"mysql+pymysql://u:pw@/db?unix_socket=/cloudsql/project:region": "mysql u:pw@/cloudsql/project:region/db plain",

		"postgresql://u:pw@h/db?sslmode=require&channel_binding=require&options=endpoint%3Dx": "postgresql u:pw@h:5432/db plain",
		"postgresql+psycopg2://u@/db?host=a:1&host=b:2":                                       "postgresql u:@a:1,b:2/db plain",
		"postgres://h/db?passfile=/opt/openssl@3/x":                                           "postgres :@h:5432/db plain",
		"postgres://h/db?my.setting=a%40b":                                                    "postgres :@h:5432/db plain",
		"postgres://u:pw@h/db?sslmode=no-verify":                                              "postgres u:pw@h:5432/db plain",
		`host=h password='p \' w' dbname=db`:                                                  "postgres :p ' w@ plain",

		"https://a:2379/,https://b:2379/": "etcd :@a:2379,b:2379 full",
		"etcds://a":                       "etcd :@a:2379 full",
		"http://a:8500":                   "consul :@a:8500 plain",
		"consul://a?scheme=https&dc=x":    "consul :@a:8500 full",
		"zk+tls://a/root":                 "zk :@a:2181/root full",
	} {
		if got, err := read(url); got != want || err != nil {
			t.Errorf("%s gave %q and %v, want %q", url, got, err, want)
		}
	}
}

func TestWhyURLsAreRefused(t *testing.T) {
	huge := filepath.Join(t.TempDir(), "huge")
	if err := os.WriteFile(huge, make([]byte, 1<<20+1), 0o600); err != nil {
		t.Fatal(err)
	}
	// A message ends with what is wanted, or has it inside if that ends in an ellipsis.
	for url, want := range map[string]string{
		"redis+cluster://h?read_only=1":                       dsn.ReadsReplicas,
		"redis://h?addr=g:1&route_by_latency=true":            dsn.ReadsReplicas,
		"redis://h?master_name=m&replica_only=true":           dsn.ReadsReplicas,
		"postgres://h/db?target_session_attrs=standby":        dsn.ReadsReplicas,
		"jdbc:postgresql://h/db?targetServerType=slave":       dsn.ReadsReplicas,
		"consul://h?stale":                                    dsn.ReadsReplicas,
		"mysql://h/db?sql_log_bin=OFF":                        "would not have the locks",
		"mysql://h/db?wsrep_on='OFF'":                         "would not have the locks",
		"mysql://h/db?sql_mode='ANSI',timestamp=1":            "one word, number or 'string'",
		"mysql://h/db?ssl-mode=sometimes":                     "ssl-mode must be…",
		"postgres://h/db?my.secret=hunter2&connect_timeout=x": "connect_timeout…",
		"host=h dbname=db;password=hunter2":                   "must start with a scheme…",
		"mysql://a,b/db":                                      "pass for the primary",
		"mysql://h/db?tls=ture":                               "unknown config name: ture",
		"mysql://h/db?ssl-mode=REQUIRED&tls=false":            "another tls parameter is set",
		"postgres://h/db?sslmode=disable&tls=true":            "a tls parameter is set",
		"redis://h?dial_timeout=soon":                         "dial_timeout duration…",
		"redis://h?connect=later":                             "can only be lazy",
		"rediss://h?tls_verify=false":                         "full, ca or none",
		"zk+unix:///run/zk":                                   "Unix socket",
		"https://h":                                           "etcd+https:// or consul+https://",
		"URL=redis://h":                                       "must start with a scheme…",
		"redis://h?tls_cert=" + huge + "&tls_key=" + huge:     "1 MiB",
		"postgres://h/db?sslmode=require&sslkey=" + huge:      "1 MiB",
		"postgres://u:1?hunter2=x@h/db":                       "escape it as in a URL",
		"mysql://u:a@b?hunter2=x@h/db":                        "escape it as in a URL",
		"postgres://u:hunter2@h/db?sslmode=sometimes":         "sslmode…",
		"postgres://h/db?namspace=x":                          `the nearest is "namespace"`,
		"mysql://h/db?tsl=true":                               `the nearest is "tls"`,
		"postgres://h/db?tls_authority=x":                     `unknown parameter "tls_authority"`,
		"redis://h?pool_sise=1":                               "unknown parameter pool_sise",
		"etcd://h?pool_size=1":                                `unknown parameter "pool_size"`,
		"reddis://h":                                          "the nearest is redis://",
		"reddiss://h":                                         "the nearest is rediss://",
		"rediss+clustr://h":                                   "the nearest is rediss+cluster://",
		"mysqls://h":                                          "unknown scheme mysqls://",
		"zks://h":                                             "unknown scheme zks://",
		"oracle://h":                                          "unknown scheme oracle://",
	} {
		_, err := read(url)
		text := fmt.Sprint(err)
		inside, anywhere := strings.CutSuffix(want, "…")
		if found := strings.HasSuffix(text, want) || anywhere && strings.Contains(text, inside); !found || strings.Contains(text, "hunter2") {
			t.Errorf("%s gave %q, want %q", url, text, want)
		}
	}
}
