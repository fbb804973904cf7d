// Package dsn reads anylock URLs as people write them.
//
// Its errors repeat no part of a URL that could be a piece of a password.
package dsn

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/anylock/anylock/backend"
)

const maxLength = 8192

var (
	schemeSyntax = regexp.MustCompile(`^[a-z][a-z0-9+.-]{0,31}$`)
	paramSyntax  = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_-]{0,31}$`)
	hostSyntax   = regexp.MustCompile(`^[A-Za-z0-9_.-]+$`)
	mysqlTCP     = regexp.MustCompile(`^tcp[46]?\((.*)\)$`)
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
	scheme, rest, ok := strings.Cut(raw, "://")
	if u.Scheme = strings.ToLower(scheme); !ok || !schemeSyntax.MatchString(u.Scheme) {
		return u, errors.New("the URL must start with a scheme, such as redis:// or mysql://")
	}

	rest, query, _ := strings.Cut(rest, "?")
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

	hosts, path, _ := strings.Cut(rest, "/")
	if m := mysqlTCP.FindStringSubmatch(hosts); m != nil {
		hosts = m[1]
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
		if _, twice := params[key]; twice {
			return nil, errors.New("a parameter is given twice")
		}
		params[key] = value
	}
	return params, nil
}

// WithPorts turns hosts into host:port pairs.
func WithPorts(hosts []string, defaultPort int) error {
	for i, h := range hosts {
		h = strings.TrimSpace(h)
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
