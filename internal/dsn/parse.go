// Package dsn reads anylock URLs as people write them, and as other software hands them out.
//
// Its errors repeat no part of a URL that could be a piece of a password.
package dsn

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/anylock/anylock/backend"
)

const maxLength = 8192

var (
	schemeSyntax = regexp.MustCompile(`^[a-z][a-z0-9+.-]{0,31}$`)
	paramSyntax  = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_.-]{0,63}$`)
	hostSyntax   = regexp.MustCompile(`^[A-Za-z0-9_.-]+$`)
	// mysqlAddress is tcp(host:port) or unix(/path), or MySQL Shell's (/path).
	mysqlAddress = regexp.MustCompile(`^(?:tcp[46]?|unix)?\(([^)]*)\)(?:/(.*))?$`)
)

const escapeHint = "if a password has any of ? & # % in it, escape it as in a URL"

// split cuts a URL into its parts, with all its parameters in Params. net/url
// takes neither a list of hosts nor a raw / or # in a password.
func split(raw string) (backend.URL, error) {
	var u backend.URL
	raw = unquote(raw)
	if raw == "" {
		return u, errors.New("the URL is empty; try mem:// or redis://localhost")
	}
	if len(raw) > maxLength {
		return u, fmt.Errorf("the URL is longer than %d bytes", maxLength)
	}
	scheme, rest, ok := strings.Cut(asURL(raw), "://")
	if u.Scheme = strings.TrimPrefix(strings.ToLower(scheme), "jdbc:"); !ok || !schemeSyntax.MatchString(u.Scheme) {
		return u, errors.New("the URL must start with a scheme, such as redis:// or mysql://")
	}

	rest, query, _ := strings.Cut(rest, "?")
	// NATS lists its servers as whole URLs, each with the credentials.
	if login, _, ok := strings.Cut(rest, "@"); ok {
		rest = strings.ReplaceAll(rest, ","+scheme+"://"+login+"@", ",")
	}
	var err error
	if at := strings.LastIndexByte(rest, '@'); at >= 0 && rest[0] != '/' {
		user, password, _ := strings.Cut(rest[:at], ":")
		if u.User, err = url.PathUnescape(user); err == nil {
			u.Password, err = url.PathUnescape(password)
		}
		if err != nil {
			return u, errors.New("the user or password has a bad escape; write % as %25")
		}
		rest = rest[at+1:]
	}

	// A list of endpoints, as etcd prints it, has a scheme before each.
	hosts, path, _ := strings.Cut(strings.NewReplacer("/,"+scheme+"://", ",", ","+scheme+"://", ",").Replace(rest), "/")
	if m := mysqlAddress.FindStringSubmatch(rest); m != nil {
		hosts, path = m[1], m[2]
	}
	if hosts != "" {
		u.Hosts = strings.Split(hosts, ",")
	}
	if u.Path, err = url.PathUnescape(strings.TrimRight("/"+path, "/")); err != nil {
		return u, errors.New("the path has a bad escape; write % as %25")
	}
	u.Params, err = splitQuery(query)
	return u, err
}

// unquote drops what an env file or a copy and paste leaves around a URL.
func unquote(s string) string {
	s = strings.TrimSpace(strings.TrimPrefix(s, "\ufeff"))
	if n := len(s); n >= 2 && s[0] == s[n-1] && (s[0] == '"' || s[0] == '\'') {
		return strings.TrimSpace(s[1 : n-1])
	}
	return s
}

func splitQuery(query string) (map[string]string, error) {
	params := map[string]string{}
	for pair := range strings.SplitSeq(query, "&") {
		if pair == "" {
			continue
		}
		key, escaped, _ := strings.Cut(pair, "=")
		// A + stays a +, since tokens have them and names seldom have spaces.
		value, err := url.PathUnescape(escaped)
		if err != nil || !paramSyntax.MatchString(key) {
			return nil, errors.New("a parameter is malformed; " + escapeHint)
		}
		switch earlier, twice := params[key]; {
		case twice && (key == "addr" || key == "host"): // go-redis's and SQLAlchemy's ways to list hosts
			value = earlier + "," + value
		case twice && earlier != value:
			return nil, errors.New("a parameter is given twice")
		}
		params[key] = value
	}
	return params, nil
}

// Query writes parameters, apart from some, for a client library's parser. Not all of those read + as a space.
func Query(params map[string]string, except ...string) string {
	values := url.Values{}
	for key, value := range params {
		if !slices.Contains(except, key) {
			values.Set(key, value)
		}
	}
	return strings.ReplaceAll(values.Encode(), "+", "%20")
}

// IsSocket says whether a host is the path of a Unix socket.
func IsSocket(host string) bool { return strings.HasPrefix(host, "/") }

// WithPorts turns hosts into host:port pairs.
func WithPorts(hosts []string, defaultPort int) error {
	return completeHosts(hosts, defaultPort, false)
}

func completeHosts(hosts []string, defaultPort int, sockets bool) error {
	for i, h := range hosts {
		h = strings.TrimSpace(h)
		if path, err := url.PathUnescape(h); err == nil && IsSocket(path) {
			if hosts[i] = path; sockets {
				continue
			}
			return errors.New("this store cannot be reached through a Unix socket")
		}
		host, port, err := net.SplitHostPort(h)
		if err != nil {
			host, port = strings.TrimSuffix(strings.TrimPrefix(h, "["), "]"), ""
		}
		if port == "" {
			port = strconv.Itoa(defaultPort)
		}
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return fmt.Errorf("the port of host %d is not a number from 1 to 65535; %s", i+1, escapeHint)
		}
		host = strings.Replace(host, "%25", "%", 1) // an IPv6 zone
		ip, _, _ := strings.Cut(host, "%")
		if !hostSyntax.MatchString(host) && net.ParseIP(ip) == nil {
			return fmt.Errorf("host %d is not a name or an IP address", i+1)
		}
		hosts[i] = net.JoinHostPort(host, port)
	}
	return nil
}
