package dsn

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
)

var (
	firstParams = []string{"namespace", "ttl", "timeout", "owner", "password_file", "tls", "tls_ca", "tls_cert", "tls_key", "tls_server_name"}
	// laterParams are left to a driver that takes them as its own, since it may be older than they are.
	laterParams = []string{"tls_verify", "connect", "names", "from", "token_base"}
)

// Options are the settings of a client that a URL can give.
type Options struct {
	backend.Settings
	Owner      string
	Lazy       bool
	PlainNames bool
	// OldNamespace is that of the URL in from.
	OldNamespace string
}

// DefaultOptions are those of a URL that sets none, but for the Owner.
func DefaultOptions() Options {
	return Options{Settings: backend.Settings{Namespace: "anylock", TTL: 15 * time.Second, Timeout: 3 * time.Second}}
}

var namespaceSyntax = regexp.MustCompile(`^[A-Za-z0-9_.:/-]{0,128}$`)

// CheckNamespace returns an error if a namespace cannot be used.
func CheckNamespace(namespace string) error {
	if !namespaceSyntax.MatchString(namespace) {
		return errors.New("a namespace must be at most 128 letters, digits and the characters _ - . : /")
	}
	return nil
}

// takeCommon checks the names of a URL's parameters, and moves out those that every driver has.
// rawAt says whether any of them was written with an @ that is not escaped.
func takeCommon(params map[string]string, own []string, passesOn, rawAt bool) (common map[string]string, err error) {
	shared := slices.Concat(firstParams, slices.DeleteFunc(slices.Clone(laterParams), func(key string) bool { return slices.Contains(own, key) }))
	known := slices.Concat(shared, own)
	for _, key := range slices.Sorted(maps.Keys(params)) {
		if !slices.Contains(known, key) {
			if err := checkUnknown(key, params, known, passesOn, rawAt); err != nil {
				return nil, err
			}
		}
	}
	common = map[string]string{}
	for _, key := range shared {
		if _, ok := params[key]; ok {
			common[key] = Take(params, key)
		}
	}
	return common, nil
}

func checkUnknown(key string, params map[string]string, known []string, passesOn, rawAt bool) error {
	if mentionsTLS(key) {
		known = slices.DeleteFunc(slices.Clone(known), func(name string) bool { return !mentionsTLS(name) })
	}
	hint, misspelt := nearest(key, known)
	passed := passesOn && !misspelt && !strings.HasPrefix(key, "tls_")
	for name, value := range params {
		// A raw ? in a password makes parameters of the rest of it, the last of which runs on to the host.
		if rawAt && strings.Contains(value, "@") && (!passed || !mayHaveAt(name) && !slices.Contains(known, name)) {
			if misspelt {
				return fmt.Errorf("unknown parameter; the nearest is %q; %s", hint, escapeHint)
			}
			return errors.New("unknown parameter; " + escapeHint)
		}
	}
	switch {
	case passed:
		return nil
	case misspelt:
		return fmt.Errorf("unknown parameter %q; the nearest is %q", key, hint)
	}
	return fmt.Errorf("unknown parameter %q", key)
}

// mayHaveAt says whether a parameter of a client library's is free text or a path.
func mayHaveAt(key string) bool {
	return IsSecret(key) || slices.Contains(strings.Fields(`host options application_name client_name connectionAttributes sql_mode
		sslrootcert sslcert sslkey passfile servicefile`), key)
}

// IsSecret says whether a parameter's value must appear in no output.
func IsSecret(key string) bool {
	key = Fold(key)
	return key == "token" || strings.Contains(key, "password") || strings.Contains(key, "secret")
}

func (o *Options) read(params map[string]string) (err error) {
	if v, ok := params["namespace"]; ok {
		o.Namespace = v
	}
	if v, ok := params["owner"]; ok {
		o.Owner = v
	}
	var errs [4]error
	o.TTL, errs[0] = Duration(params, "ttl", o.TTL)
	o.Timeout, errs[1] = Duration(params, "timeout", o.Timeout)
	o.Lazy, errs[2] = choice(params, "connect", "lazy")
	o.PlainNames, errs[3] = choice(params, "names", "plain")
	return errors.Join(errs[:]...)
}

// choice says whether a parameter that has only one value is set.
func choice(params map[string]string, key, value string) (bool, error) {
	v, ok := params[key]
	if ok && !strings.EqualFold(v, value) {
		return false, fmt.Errorf("%s can only be %s", key, value)
	}
	return ok, nil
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
