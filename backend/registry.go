package backend

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"sync"
)

// A URL is a parsed anylock URL, less the parameters that are in Settings.
type URL struct {
	// Scheme is in lower case.
	Scheme string
	// Hosts are as the URL lists them. If the driver has a Port, each is a
	// host:port pair.
	Hosts []string
	// Path has no slash at its end, and one at its start unless it is empty.
	Path string
	// User and Password are unescaped. Password may have come from a file.
	User, Password string
	// TLS is nil unless the URL asks for TLS.
	TLS *tls.Config
	// Params are the driver's own parameters.
	Params map[string]string

	// Credentials is set if User and Password can change. Call it through Login.
	Credentials func(context.Context) (user, password string, err error)
	// ReloadTLS is set if TLS came from files, which can change. Call it through TLSFor.
	ReloadTLS func() *tls.Config
}

// Login returns the credentials for a new connection or login. A driver that calls it
// each time, and does not keep User and Password, lets them rotate.
func (u URL) Login(ctx context.Context) (user, password string, err error) {
	if u.Credentials == nil {
		return u.User, u.Password, nil
	}
	return u.Credentials(ctx)
}

// TLSFor returns the configuration for one new connection to a host or host:port, or nil if u.TLS is
// nil. It has a ServerName, and the certificates that are now in the file of authorities.
func (u URL) TLSFor(address string) *tls.Config {
	if u.TLS == nil {
		return nil
	}
	config := u.TLS.Clone()
	if u.ReloadTLS != nil {
		config = u.ReloadTLS()
	}
	if host, _, err := net.SplitHostPort(address); err == nil {
		address = host
	}
	config.ServerName = cmp.Or(config.ServerName, address)
	return config
}

// A Driver opens the URLs of one scheme.
type Driver struct {
	// Port is given to hosts that have none. Zero means that the URL's hosts
	// are not network addresses.
	Port int
	// Separator is what the driver puts after the namespace, if that is not "/". The
	// conformance suite makes its namespaces inside an account's own with it.
	Separator string
	// Params are the names of the parameters that the driver takes besides the
	// common ones. The value of one named "token", or with "password" in its
	// name, is kept out of errors and logs.
	Params []string
	// OtherParams is set if Open is to get parameters that are not in Params too, for its
	// store's own parser. It must refuse those that it does not know.
	OtherParams bool
	// CheckPlain, if it is set, lets a URL have names=plain. It says why a name's key would not be the one
	// that the store's usual lock library uses, and returns nil if it would be, or there is no such library.
	CheckPlain func(namespace, name string) error
	// Open checks u and returns its Backend, without waiting for the store.
	Open func(u URL) (Backend, error)
}

var (
	driversMu sync.RWMutex
	drivers   = map[string]Driver{}
)

// Register makes a URL scheme known to anylock.Open. A driver calls it from its
// init function. It panics if the scheme is taken.
func Register(scheme string, d Driver) {
	driversMu.Lock()
	defer driversMu.Unlock()
	if _, taken := drivers[scheme]; taken {
		panic(fmt.Sprintf("anylock: scheme %q is registered twice", scheme))
	}
	drivers[scheme] = d
}

// Lookup returns the driver of a scheme.
func Lookup(scheme string) (Driver, bool) {
	driversMu.RLock()
	defer driversMu.RUnlock()
	d, ok := drivers[scheme]
	return d, ok
}
