package postgres

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/anylock/anylock/internal/dial"
)

// serversOf returns all that pgx tries, in order. A host is there twice if it may do without TLS.
func serversOf(c *pgconn.Config) []*pgconn.FallbackConfig {
	return append([]*pgconn.FallbackConfig{{Host: c.Host, Port: c.Port, TLSConfig: c.TLSConfig}}, c.Fallbacks...)
}

func setServers(c *pgconn.Config, servers []*pgconn.FallbackConfig) {
	c.Host, c.Port, c.TLSConfig, c.Fallbacks = servers[0].Host, servers[0].Port, servers[0].TLSConfig, servers[1:]
}

func addresses(c *pgconn.Config) (all []string) {
	for _, server := range serversOf(c) {
		_, address := pgconn.NetworkAddress(server.Host, server.Port)
		all = append(all, address)
	}
	return all
}

// A hostPicker keeps one silent host from using up the time of every new connection. pgx tries the
// hosts in turn, always from the first, and gives each the whole of that time.
type hostPicker struct {
	timeout time.Duration
	first   atomic.Int32 // the position of the host that last took a connection
}

// arrange changes the configuration of one connection.
func (h *hostPicker) arrange(c *pgconn.Config) {
	servers, all := serversOf(c), addresses(c)
	if len(slices.Compact(slices.Clone(all))) == 1 {
		return
	}
	if c.ValidateConnect != nil { // Otherwise the host that last took a connection may be a standby.
		first := int(h.first.Load()) % len(servers)
		setServers(c, slices.Concat(servers[first:], servers[:first]))
	}

	var silent sync.Map
	connect := dial.Impatient(c.DialFunc, h.timeout/4, func(address string) { silent.Store(address, true) })
	c.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		if _, found := silent.Load(address); found {
			return nil, fmt.Errorf("%s is silent", address)
		}
		return connect(ctx, network, address)
	}

	// pgx does not say which host it chose, but it looks up all of them before it dials.
	var hostOf sync.Map // by IP address
	lookUp, afterConnect := c.LookupFunc, c.AfterConnect
	c.LookupFunc = func(ctx context.Context, host string) ([]string, error) {
		ctx, cancel := context.WithTimeout(ctx, h.timeout/2)
		defer cancel()
		ips, err := lookUp(ctx, host)
		for _, ip := range ips {
			hostOf.Store(ip, host)
		}
		return ips, err
	}
	c.AfterConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		ip, port, _ := net.SplitHostPort(conn.Conn().RemoteAddr().String())
		if host, ok := hostOf.Load(ip); ok {
			h.first.Store(int32(max(slices.Index(all, net.JoinHostPort(host.(string), port)), 0)))
		}
		if afterConnect == nil {
			return nil
		}
		return afterConnect(ctx, conn)
	}
}
