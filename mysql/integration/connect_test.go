package integration

import (
	"crypto/rand"
	"io"
	"net"
	"net/url"
	"strings"
	"testing"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

func TestConnecting(t *testing.T) {
	t.Parallel()
	eachKind(t, servers.Options{TLS: true, Auth: true}, func(t *testing.T, s *servers.Store) {
		admin := direct(t, s, "multiStatements=true")
		exec(t, admin, "CREATE USER app IDENTIFIED BY 'p%s?s'; GRANT ALL ON anylock.* TO app")
		storetest.Must(t, gomysql.RegisterTLSConfig(string(s.Kind), s.TLS()))
		values := map[string]string{"addr": s.Nodes[0].Addr, "app": url.UserPassword("app", "p%s?s").String(), "ca": s.CA, "kind": string(s.Kind),
			"socket": storetest.Socket(t, "mysql.sock", s.Nodes[0].Addr)}
		storetest.LeadToOneStore(t, values, s.URL(),
			"mysql://{app}@{addr}/anylock?ssl-mode=REQUIRED",
			"mysql://{app}@{addr}/anylock?ssl-mode=VERIFY_IDENTITY&ssl-ca={ca}",
			"mariadb://{app}@{addr}/anylock?ssl-ca={ca}",
			"mysql2://{app}@{addr}/anylock?sslca={ca}&reconnect=true&pool=5&encoding=utf8mb4",
			"mysql://{app}@{addr}/anylock?sslaccept=strict&sslcert={ca}&connection_limit=1",
			`mysql://{app}@{addr}/anylock?ssl={"rejectUnauthorized":false}`,
			"mysql+pymysql://{app}@{addr}/anylock?ssl_ca={ca}&charset=utf8mb4",
			"jdbc:mysql://{addr}/anylock?user=app&password=p%25s%3Fs&useSSL=true&serverTimezone=UTC&allowPublicKeyRetrieval=true",
			"app:p%s?s@tcp({addr})/anylock?charset=utf8mb4,utf8&parseTime=True&loc=Asia%2FTokyo&tls=skip-verify",
			"app:p%s?s@tcp({addr})/anylock?tls={kind}&autocommit=0&sql_mode='TRADITIONAL'&multiStatements=false&interpolateParams=true",
			"app:p%s?s@unix({socket})/anylock?tls=preferred",
			"mysql://{app}@localhost/anylock?socket={socket}&ssl-mode=PREFERRED")
		if err := storetest.Refused(t, s.URL()+"&no_such_setting=1", anylock.ErrInvalid, s.Password); !strings.Contains(err.Error(), "no_such_setting") {
			t.Errorf("the error does not name the parameter: %v", err)
		}

		storetest.StartsLazily(t, s.URLVia, s.Addrs()...)
		storetest.RotatesPasswords(t, s, "app", func(publish func(string)) {
			password := rand.Text()
			exec(t, admin, "ALTER USER app IDENTIFIED BY '"+password+"'")
			publish(password)
		})
		storetest.RotatesCertificates(t, s)
	})
}

// The plugins that ask for the password itself are those of cloud providers, PAM and LDAP, which no
// test server has. So this plays a server's part as far as that question.
func TestAClearPasswordIsSentOnlyIfAllowed(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	storetest.Must(t, err)
	defer listener.Close()
	for params, want := range map[string]string{"": "", "?allowCleartextPasswords=true": "secret\x00"} {
		heard := make(chan string, 1)
		go func() {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			defer conn.Close()
			ask := func(sequence byte, question string) string {
				conn.Write(append([]byte{byte(len(question)), 0, 0, sequence}, question...))
				var head [4]byte
				io.ReadFull(conn, head[:])
				answer, _ := io.ReadAll(io.LimitReader(conn, int64(head[0])|int64(head[1])<<8))
				return string(answer)
			}
			const abilities = "\xff\xf7\xff\x02\x00\x0f\x00\x15" // which include plugins, but not TLS
			ask(0, "\x0a8.0\x00\x01\x00\x00\x00saltsalt\x00"+abilities+strings.Repeat("\x00", 10)+"saltsaltsalt\x00mysql_native_password\x00")
			heard <- ask(2, "\xfemysql_clear_password\x00")
		}()
		storetest.Refused(t, "mysql://app:secret@"+listener.Addr().String()+"/db"+params, anylock.ErrDenied, "secret")
		if got := <-heard; got != want {
			t.Errorf("with %q the server was sent %q, want %q", params, got, want)
		}
	}
}
