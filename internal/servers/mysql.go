package servers

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"slices"

	"github.com/go-sql-driver/mysql"
)

var (
	mySQLSoftware   = software{"MYSQL", "mysqld", "mysql:8.4", "MySQL 8 or later"}
	mariaDBSoftware = software{"MARIADB", "mariadbd", "mariadb:11.4", "MariaDB 10.6 or later"}
)

var (
	mySQLRecipe   = recipe{software: mySQLSoftware, sizes: []int{1}, start: startMySQL}
	mariaDBRecipe = recipe{software: mariaDBSoftware, sizes: []int{1}, start: startMariaDB}
)

func startMySQL(ctx context.Context, s *Store) error {
	n := newSQLNode(s)
	small := []string{"--innodb-redo-log-capacity=32M", "--secure-file-priv=NULL"}
	n.spec.setup = slices.Concat([]string{"mysqld"}, sqlStorageFlags(n), small, []string{"--initialize-insecure"})
	n.spec.argv = slices.Concat(n.spec.argv, small, []string{"--mysqlx=OFF"})
	return launch(ctx, s.Nodes)
}

func startMariaDB(ctx context.Context, s *Store) error {
	n := newSQLNode(s)
	const small = "--innodb-log-file-size=32M"
	n.spec.setup = slices.Concat([]string{"mariadb-install-db"}, sqlStorageFlags(n),
		[]string{small, "--skip-test-db", "--skip-name-resolve", "--force"}) // without looking up our host name
	n.spec.argv = append(n.spec.argv, small)
	return launch(ctx, s.Nodes)
}

// newSQLNode describes what MySQL and MariaDB have in common.
func newSQLNode(s *Store) *Node {
	s.User = account
	s.Nodes = s.newNodes("db", 1)
	n := s.Nodes[0]
	n.spec.argv = slices.Concat([]string{s.recipe.software.program}, sqlStorageFlags(n), []string{
		"--bind-address=" + loopback,
		fmt.Sprintf("--port=%d", n.port),
		"--socket=sock", // in the data folder; a full path could be too long
		"--pid-file=" + n.path("pid"),
		"--init-file=" + n.path("init.sql"),
		"--skip-name-resolve",
		"--max-connections=1000",
	})
	require := "NONE"
	if s.options.TLS {
		require = "X509"
		n.spec.argv = append(n.spec.argv,
			"--require-secure-transport=ON",
			"--ssl-ca="+s.CA,
			"--ssl-cert="+s.server.certFile,
			"--ssl-key="+s.server.keyFile,
		)
	}
	n.spec.files = map[string]string{"init.sql": lines(
		fmt.Sprintf("CREATE DATABASE IF NOT EXISTS %s;", database),
		fmt.Sprintf("CREATE USER IF NOT EXISTS %s IDENTIFIED BY '%s' REQUIRE %s;", s.User, s.Password, require),
		fmt.Sprintf("GRANT ALL ON *.* TO %s WITH GRANT OPTION;", s.User),
	)}
	n.spec.ready = func(ctx context.Context) error { return pingSQL(ctx, n) }
	return n
}

// sqlStorageFlags are the flags for both setting up a data folder and serving it.
func sqlStorageFlags(n *Node) []string {
	flags := []string{
		"--no-defaults",
		"--datadir=" + n.dataDir(),
		"--tmpdir=" + n.dir, // a starting server deletes others' temporary tables
		"--innodb-buffer-pool-size=64M",
	}
	if os.Getuid() == 0 {
		flags = append(flags, "--user=root")
	}
	return flags
}

func pingSQL(ctx context.Context, n *Node) error {
	config := mysql.NewConfig()
	config.Net, config.Addr, config.DBName = "tcp", n.Addr, database
	config.User, config.Passwd, config.TLS = n.store.User, n.store.Password, n.store.clientTLS
	config.Logger = &mysql.NopLogger{}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return err
	}
	db := sql.OpenDB(connector)
	defer db.Close()
	return db.PingContext(ctx)
}
