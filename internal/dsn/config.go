package dsn

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agext/levenshtein"

	"github.com/anylock/anylock/backend"
)

var commonParams = []string{
	"namespace", "ttl", "timeout", "owner", "password_file",
	"tls", "tls_ca", "tls_cert", "tls_key", "tls_server_name",
}

// packages names the package that registers each of anylock's own schemes.
var packages = map[string]string{
	"mem":            "memory",
	"redis":          "redis",
	"rediss":         "redis",
	"redis+sentinel": "redis",
	"redis+cluster":  "redis",
	"redlock":        "redlock",
	"etcd":           "etcd",
	"zookeeper":      "zookeeper",
	"zk":             "zookeeper",
	"mysql":          "mysql",
	"consul":         "consul",
	"postgres":       "postgres",
	"postgresql":     "postgres",
	"file":           "file",
	"raft":           "raft",
}

// Options are the settings of a client that a URL can give.
type Options struct {
	backend.Settings
	Owner string
}

// A Target is what a URL points at.
type Target struct {
	Driver backend.Driver
	URL    backend.URL
	// Secrets are the strings that must appear in no output.
	Secrets []string
}

// Parse reads a URL. It changes those fields of opts that the URL sets.
func Parse(raw string, opts *Options) (Target, error) {
	u, err := split(raw)
	if err != nil {
		return Target{}, err
	}
	driver, ok := backend.Lookup(u.Scheme)
	if !ok {
		return Target{}, unknownScheme(u.Scheme)
	}
	if driver.Port != 0 {
		if err := WithPorts(u.Hosts, driver.Port); err != nil {
			return Target{}, err
		}
	}
	if err := checkParams(u.Params, slices.Concat(commonParams, driver.Params)); err != nil {
		return Target{}, err
	}
	if err := opts.read(u.Params); err != nil {
		return Target{}, err
	}
	if file, ok := u.Params["password_file"]; ok {
		if u.Password != "" {
			return Target{}, errors.New("the URL has both a password and password_file")
		}
		if u.Password, err = ReadSecret(file); err != nil {
			return Target{}, fmt.Errorf("password_file: %w", err)
		}
	}
	if u.TLS, err = tlsConfig(u.Params); err != nil {
		return Target{}, err
	}

	secrets := []string{u.Password}
	for key, value := range u.Params {
		if slices.Contains(commonParams, key) {
			delete(u.Params, key)
		} else if key == "token" || strings.Contains(key, "password") {
			secrets = append(secrets, value)
		}
	}
	secrets = slices.DeleteFunc(secrets, func(s string) bool { return s == "" })
	return Target{Driver: driver, URL: u, Secrets: secrets}, nil
}

func unknownScheme(scheme string) error {
	if pkg, ok := packages[scheme]; ok {
		return fmt.Errorf(`the driver for %s:// is not imported; add: import _ "github.com/anylock/anylock/%s"`, scheme, pkg)
	}
	return fmt.Errorf("unknown scheme %s://; the nearest is %s://", scheme, nearest(scheme, slices.Sorted(maps.Keys(packages))))
}

func checkParams(params map[string]string, known []string) error {
	for _, key := range slices.Sorted(maps.Keys(params)) {
		if slices.Contains(known, key) {
			continue
		}
		for _, value := range params {
			if strings.Contains(value, "@") { // then key may be a piece of a password
				return fmt.Errorf("unknown parameter; the nearest is %q; %s", nearest(key, known), escapeHint)
			}
		}
		return fmt.Errorf("unknown parameter %q; the nearest is %q", key, nearest(key, known))
	}
	return nil
}

func nearest(word string, known []string) string {
	word = strings.ToLower(word)
	return slices.MaxFunc(known, func(a, b string) int {
		return int(1000 * (levenshtein.Match(word, a, nil) - levenshtein.Match(word, b, nil)))
	})
}

func (o *Options) read(params map[string]string) (err error) {
	if v, ok := params["namespace"]; ok {
		o.Namespace = v
	}
	if v, ok := params["owner"]; ok {
		o.Owner = v
	}
	if o.TTL, err = Duration(params, "ttl", o.TTL); err != nil {
		return err
	}
	o.Timeout, err = Duration(params, "timeout", o.Timeout)
	return err
}

// Duration reads a parameter such as 1.5s. A bare number is seconds.
func Duration(params map[string]string, key string, otherwise time.Duration) (time.Duration, error) {
	v, ok := params[key]
	if !ok {
		return otherwise, nil
	}
	if n, err := strconv.ParseFloat(v, 64); err == nil && !math.IsNaN(n) {
		v += "s"
	}
	d, err := time.ParseDuration(v)
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%s is not a duration such as 15s or 500ms", key)
	}
	return d, nil
}

// ReadSecret returns the text of a file, less a final line break.
func ReadSecret(path string) (string, error) {
	b, err := readFile(path)
	secret := strings.TrimSuffix(strings.TrimSuffix(string(b), "\n"), "\r")
	if err == nil && secret == "" {
		err = fmt.Errorf("%s is empty", path)
	}
	return secret, err
}

// readFile has a limit, since the path may be that of a device or a log.
func readFile(path string) ([]byte, error) {
	const limit = 1 << 20
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	b, err := io.ReadAll(io.LimitReader(f, limit+1))
	if len(b) > limit {
		return nil, fmt.Errorf("%s is larger than 1 MiB", path)
	}
	return b, err
}
