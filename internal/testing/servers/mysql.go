package servers

import (
	"context"
	"database/sql"
	"errors"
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
	mySQLRecipe = recipe{software: mySQLSoftware, sizes: []int{1, 2}, start: startMySQL,
		leads: takesWrites, settled: mySQLReplication.settled, catchUp: mySQLReplication.catchUp, switchOver: mySQLReplication.switchOver}
	mariaDBRecipe = recipe{software: mariaDBSoftware, sizes: []int{1, 2}, start: startMariaDB,
		leads: takesWrites, settled: mariaDBReplication.settled, catchUp: mariaDBReplication.catchUp, switchOver: mariaDBReplication.switchOver}
)

func startMySQL(ctx context.Context, s *Store) error {
	own := []string{"--innodb-redo-log-capacity=32M", "--secure-file-priv=NULL"} // its default folder may not exist
	for _, n := range newSQLNodes(s, mySQLReplication) {
		n.spec.setup = slices.Concat([]string{"mysqld"}, sqlStorageFlags(n), own, []string{"--initialize-insecure"})
		n.spec.argv = slices.Concat(n.spec.argv, own, []string{"--mysqlx=OFF"}, s.options.Settings)
	}
	return mySQLReplication.launch(ctx, s.Nodes)
}

func startMariaDB(ctx context.Context, s *Store) error {
	own := []string{"--innodb-log-file-size=32M"}
	for _, n := range newSQLNodes(s, mariaDBReplication) {
		n.spec.setup = slices.Concat([]string{"mariadb-install-db"}, sqlStorageFlags(n), own,
			[]string{"--skip-test-db", "--skip-name-resolve", "--force"}) // without looking up our host name
		n.spec.argv = slices.Concat(n.spec.argv, own, s.options.Settings)
	}
	return mariaDBReplication.launch(ctx, s.Nodes)
}

// newSQLNodes describes what MySQL and MariaDB have in common.
func newSQLNodes(s *Store, r sqlReplication) []*Node {
	s.User = account
	s.Nodes = s.newNodes("db", s.options.Nodes)
	for i, n := range s.Nodes {
		n.spec.argv = slices.Concat([]string{s.recipe.software.program}, sqlStorageFlags(n), []string{
			"--bind-address=" + loopback,
			fmt.Sprintf("--port=%d", n.port),
			"--socket=sock", // in the data folder; a full path could be too long
			"--pid-file=" + n.path("pid"),
			"--init-file=" + n.path(sqlInitFile),
			"--skip-name-resolve",
		})
		if len(s.Nodes) > 1 {
			n.spec.argv = slices.Concat(n.spec.argv, r.flags,
				[]string{fmt.Sprintf("--server-id=%d", i+1), "--log-bin=binlog", "--relay-log=relay"})
		}
		if s.options.TLS {
			n.spec.argv = append(n.spec.argv,
				"--require-secure-transport=ON",
				"--ssl-ca="+s.CA,
				"--ssl-cert="+s.server.certFile,
				"--ssl-key="+s.server.keyFile,
			)
		}
		n.spec.files = map[string]string{sqlInitFile: sqlInit(s)}
		n.spec.ready = func(ctx context.Context) error { return execSQL(ctx, n, "DO 1") }
	}
	return s.Nodes
}

// sqlInitFile holds what a server runs at each start, before it serves clients.
const sqlInitFile = "init.sql"

func sqlInit(s *Store) string {
	require := "NONE"
	if s.options.TLS {
		require = "X509"
	}
	return lines(
		"SET sql_log_bin = 0;", // each node of a pair does this for itself
		fmt.Sprintf("CREATE DATABASE IF NOT EXISTS %s;", database),
		fmt.Sprintf("CREATE USER IF NOT EXISTS %s IDENTIFIED BY '%s' REQUIRE %s;", s.User, s.Password, require),
		fmt.Sprintf("GRANT ALL ON *.* TO %s WITH GRANT OPTION;", s.User),
	)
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

// withSQL gives use a pool that lasts for that call, since tests count connections
// and goroutines.
func withSQL(n *Node, use func(*sql.DB) error) error {
	config := mysql.NewConfig()
	config.Net, config.Addr, config.DBName = "tcp", n.Addr, database
	config.User, config.Passwd, config.TLS = n.store.User, n.store.Password, n.store.clientTLS
	config.Logger, config.MultiStatements = &mysql.NopLogger{}, true
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return err
	}
	db := sql.OpenDB(connector)
	defer db.Close()
	return use(db)
}

func execSQL(ctx context.Context, n *Node, statements string) error {
	return withSQL(n, func(db *sql.DB) error {
		_, err := db.ExecContext(ctx, statements)
		return err
	})
}

// askSQL returns a query's first row, as a line "column=value;" for each column.
func askSQL(ctx context.Context, n *Node, query string) (r reply) {
	r.err = withSQL(n, func(db *sql.DB) error {
		rows, err := db.QueryContext(ctx, query)
		if err != nil {
			return err
		}
		defer rows.Close()
		columns, err := rows.Columns()
		if err != nil || !rows.Next() {
			return errors.Join(err, rows.Err())
		}
		values, fields := make([]sql.NullString, len(columns)), make([]any, len(columns))
		for i := range values {
			fields[i] = &values[i]
		}
		err = rows.Scan(fields...)
		for i, column := range columns {
			r.text += lines(column + "=" + values[i].String + ";")
		}
		return err
	})
	return r
}
