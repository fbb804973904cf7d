package integration

import (
	"crypto/rand"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

func TestConnecting(t *testing.T) {
	s := start(t)
	addr := s.Nodes[0].Addr
	_, port, _ := net.SplitHostPort(addr)
	folder := filepath.Dir(storetest.Socket(t, ".s.PGSQL.5432", addr))
	values := map[string]string{"addr": addr, "port": port, "folder": folder, "escaped": url.PathEscape(folder)}
	storetest.LeadToOneStore(t, values, s.URL(),
		"postgresql://admin@{addr}/postgres?application_name=web&connect_timeout=10&keepalives_idle=30&target_session_attrs=primary",
		"postgresql://admin@{addr}/postgres?schema=public&pgbouncer=true&connection_limit=1&supa=base-pooler.x",
		"postgres://admin@{addr}/postgres?pool_max_conns=1&default_query_exec_mode=exec&options=-c%20synchronous_commit%3Doff",
		"postgresql+psycopg2://admin@{addr}/postgres?ssl=false",
		"jdbc:postgresql://{addr}/postgres?user=admin&ApplicationName=web&targetServerType=primary",
		"host=127.0.0.1 port={port} user=admin dbname=postgres sslmode=disable TimeZone=Asia/Shanghai owner='a b'",
		"postgres://admin@127.0.0.1/postgres?port={port}",
		"postgres:///postgres?user=admin&host={folder}",
		"postgresql+pg8000://admin@/postgres?unix_sock={folder}/.s.PGSQL.5432",
		"postgres://admin@localhost/postgres?host={folder}",
		"postgres://admin@{escaped}/postgres")
	t.Run("PGPORT", func(t *testing.T) {
		t.Setenv("PGPORT", port)
		storetest.LeadToOneStore(t, values, s.URL(), "postgres://admin@127.0.0.1/postgres")
	})
	t.Run("another schema", func(t *testing.T) {
		operator := operate(t, s.URL())
		operator.exec(`CREATE SCHEMA locks; CREATE SCHEMA "MyApp"`)
		storetest.LeadToOneStore(t, nil, s.URL(), s.URL()+"?schema=MyApp", s.URL()+"?currentSchema=locks", s.URL()+"?currentSchema=public")
		storetest.Lock(t, storetest.Open(t, s.URL()+"?search_path=locks"), "x")
		operator.await(3, "pg_tables WHERE schemaname = 'locks'")

		operator.exec("DROP SCHEMA public, locks CASCADE")
		storetest.Lock(t, storetest.Open(t, s.URL()+"?schema=MyApp"), "x")
		operator.await(3, "pg_tables WHERE schemaname = 'MyApp'")
		operator.exec("CREATE SCHEMA public")
		explains(t, storetest.Refused(t, s.URL(), anylock.ErrInvalid, ""), anylock.ErrInvalid, "MyApp")
		operator.exec(`DROP SCHEMA "MyApp" CASCADE`)
	})
	explains(t, storetest.Refused(t, s.URL()+"?no_such_setting=1", anylock.ErrInvalid, ""), anylock.ErrInvalid, "no_such_setting")
	storetest.StartsLazily(t, s.URLVia, addr)
	storetest.DoesWithoutAnyHost(t, s.URLVia, addr, addr)
}

// Providers' URLs rely on such settings in place of a check of the certificate. pgx before 5.12 let a
// server get round them by skipping the login, and that server could then grant any lock.
func TestAnImpostorIsSentNothing(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	storetest.Must(t, err)
	var impostor sync.WaitGroup
	defer impostor.Wait()
	defer listener.Close()
	impostor.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			session := pgproto3.NewBackend(conn, conn)
			session.ReceiveStartupMessage()
			session.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
			session.Flush()
			if message, err := session.Receive(); err == nil {
				t.Errorf("the impostor was sent a %T", message)
			}
			conn.Close()
		}
	})
	_ = storetest.Refused(t, "postgres://u:pw@"+listener.Addr().String()+"/db?sslmode=disable&require_auth=scram-sha-256", anylock.ErrUnavailable, "")
}

func TestSecretsRotate(t *testing.T) {
	t.Parallel()
	s := servers.Need(t, servers.Postgres, servers.Options{TLS: true, Auth: true})
	admin := direct(t, s, "")
	exec := func(statement string) {
		_, err := admin.Exec(t.Context(), statement)
		storetest.Must(t, err)
	}
	exec("CREATE USER app SUPERUSER")
	storetest.RotatesPasswords(t, s, "app", func(publish func(string)) {
		password := rand.Text()
		exec("ALTER USER app PASSWORD '" + password + "'")
		publish(password)
	})

	// This client has libpq's own files, which must be read again too.
	passfile := filepath.Join(t.TempDir(), "pgpass")
	setPassword := func(password string) {
		exec("ALTER USER app PASSWORD '" + password + "'")
		storetest.Must(t, os.WriteFile(passfile, []byte("*:*:*:app:"+password+"\n"), 0o600))
	}
	setPassword("first")
	files := strings.Join([]string{"sslrootcert=" + s.CA, "sslcert=" + s.Cert, "sslkey=" + s.Key, "passfile=" + passfile}, "&")
	libpq := "postgres://app@" + s.Nodes[0].Addr + "/postgres?ttl=2m&channel_binding=require&" + files
	storetest.LeadToOneStore(t, nil, s.URL(), libpq+"&sslmode=require", libpq+"&sslmode=require&tls_server_name=localhost")
	distrusting := strings.Replace(libpq, "sslrootcert="+s.CA, "ssl=true", 1)
	storetest.LeadToOneStore(t, nil, s.URL(), libpq+"&ssl=true", distrusting+"&sslfactory=org.postgresql.ssl.NonValidatingFactory")
	_ = storetest.Refused(t, distrusting, anylock.ErrDenied, "")
	c := storetest.Open(t, libpq+"&sslmode=verify-full")
	held := storetest.Lock(t, c, "x")
	setPassword("second")
	route := storetest.Relay(t, s.Nodes[0].Addr)
	forgetful := filepath.Join(t.TempDir(), "pgpass")
	storetest.Must(t, os.Link(passfile, forgetful))
	other := storetest.Open(t, strings.NewReplacer(s.Nodes[0].Addr, route.Addr(), passfile, forgetful).Replace(libpq))
	storetest.Must(t, os.Remove(forgetful))
	route.Reset()
	storetest.Lock(t, other, "the passfile is being replaced")
	storetest.Must(t, other.Close())
	storetest.RotatesCertificates(t, s)
	storetest.Must(t, c.Unlock(t.Context(), held))
}
