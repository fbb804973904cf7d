package mysql

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/anylock/anylock/backend"
)

// A connector makes each connection with the secrets that its URL has at the time.
type connector struct {
	url     backend.URL
	config  *mysql.Config
	timeout time.Duration
}

func (connector) Driver() driver.Driver { return mysql.MySQLDriver{} }

func (c connector) Connect(ctx context.Context) (conn driver.Conn, err error) {
	config := c.config.Clone()
	config.Timeout = c.timeout
	if config.User, config.Passwd, err = c.url.Login(ctx); err != nil {
		return nil, err
	}
	if c.url.TLS != nil {
		config.TLS, config.AllowFallbackToPlaintext = c.url.TLSFor(config.Addr), false
	} else if config.TLSConfig != "" {
		config.TLS = nil // ParseDSN gave it the name of no host. NewConnector looks it up again.
	}
	var socket countedSocket
	if config.AllowCleartextPasswords && config.TLS == nil && config.TLSConfig == "" && config.Net == "tcp" {
		config.DialFunc = socket.dial
	}
	inner, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	switch conn, err = inner.Connect(ctx); {
	case errors.Is(err, mysql.ErrCleartextPassword):
		err = fmt.Errorf("%w; it is safe to do so with tls=true", err)
	case is(err, badSetting):
		err = fmt.Errorf("%w: the server does not take a parameter of the URL: %w", backend.ErrInvalid, err)
	case errors.Is(err, mysql.ErrInvalidConn) && socket.writes == clearPasswordWrite:
		err = fmt.Errorf("%w: the server hung up when it was sent the password without TLS; try tls=true", backend.ErrDenied)
	}
	return conn, err
}

// clearPasswordWrite follows the answer to the server's greeting, if the server then asks for the password itself.
const clearPasswordWrite = 2

// A countedSocket shows how far a login came.
type countedSocket struct {
	*net.TCPConn
	writes int
}

func (s *countedSocket) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	s.TCPConn = conn.(*net.TCPConn)
	return s, nil
}

func (s *countedSocket) Write(p []byte) (int, error) {
	s.writes++
	return s.TCPConn.Write(p)
}
