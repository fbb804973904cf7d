package dsn

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/layout"
)

// A Dialect is what a store's URLs may have beyond the parameters of its backend.Driver.
//
// A pattern is "name" or "name=value". It matches whatever the case, with or without - and _,
// and in any of the usual spellings of true and false.
type Dialect struct {
	// Synonyms rewrite what other software writes. Each is a pattern and what takes its place: a new
	// name for the value, or "name=value". A parameter that is already set keeps its value,
	// so the stricter synonyms go first.
	Synonyms [][2]string
	// AliasSynonyms go before Synonyms, in a URL whose scheme is the alias.
	AliasSynonyms map[string][][2]string
	// Refused are patterns that would break a promise, with the reason.
	Refused map[string]string
	// Ignored are patterns, separated by spaces, that only mean something to other software.
	Ignored string
	// Adapt, if it is set, makes the remaining changes. The hosts have no ports added yet.
	Adapt func(*backend.URL) error
	// PassesOn is set if the driver gives all other parameters to its client library's parser.
	PassesOn bool
	// Sockets is set if a host may be the path of a Unix socket.
	Sockets bool
	// LonePassword is set if the word in scheme://word@host is the password, unless one comes from elsewhere.
	LonePassword bool
	// Alphabet, if it is set, has the characters for which a name's key is that of the store's usual
	// lock library. Without it the store has no such library, and every name counts as plain.
	Alphabet *layout.Alphabet
}

// ReadsReplicas is the commonest reason to refuse a parameter.
const ReadsReplicas = "it would send requests to replicas, which lag behind the primary and could grant a lock twice"

var dialects sync.Map // of *Dialect, by scheme

// Register is backend.Register for anylock's own drivers.
func Register(scheme string, driver backend.Driver, dialect Dialect) {
	driver.OtherParams, driver.CheckPlain = dialect.PassesOn, dialect.checkPlain
	backend.Register(scheme, driver)
	dialects.Store(scheme, &dialect)
}

func (d *Dialect) checkPlain(_, name string) error {
	if d.Alphabet == nil || d.Alphabet.Escape(name) == name {
		return nil
	}
	return fmt.Errorf("a name may have only letters, digits and any of %q; anylock escapes other characters, "+
		"so its key would not be the one that other libraries lock", "_-"+*d.Alphabet)
}

// dialectOf returns nil for someone else's driver.
func dialectOf(scheme string) *Dialect {
	found, _ := dialects.Load(scheme)
	dialect, _ := found.(*Dialect)
	return dialect
}

// translate leaves u with only anylock's parameters and those of the store's client library.
// written is its scheme before any alias was resolved.
func (d *Dialect) translate(u *backend.URL, written string) error {
	if value, given := u.Params["ssl"]; given && value == "" {
		u.Params["ssl"] = "true"
	}
	alias, _, _ := strings.Cut(written, "+")
	for _, synonym := range slices.Concat(d.AliasSynonyms[alias], d.Synonyms) {
		for _, key := range matching(u.Params, synonym[0]) {
			value := Take(u.Params, key)
			name, fixed, isFixed := strings.Cut(synonym[1], "=")
			if isFixed {
				value = fixed
			}
			if name == "tls" && Fold(value) == "true" { // It wins over tls=false.
				delete(u.Params, name)
			}
			SetDefault(u.Params, name, value)
		}
	}
	for _, pattern := range slices.Sorted(maps.Keys(d.Refused)) {
		if len(matching(u.Params, pattern)) > 0 {
			return fmt.Errorf("%s is refused: %s", pattern, d.Refused[pattern])
		}
	}
	Remove(u.Params, d.Ignored)
	if d.Adapt == nil {
		return nil
	}
	return d.Adapt(u)
}

// Remove removes the parameters that match any of some patterns, separated by spaces, and says whether there were any.
func Remove(params map[string]string, patterns string) (found bool) {
	for pattern := range strings.FieldsSeq(patterns) {
		for _, key := range matching(params, pattern) {
			delete(params, key)
			found = true
		}
	}
	return found
}

func matching(params map[string]string, pattern string) []string {
	name, value, hasValue := strings.Cut(pattern, "=")
	return slices.DeleteFunc(slices.Sorted(maps.Keys(params)), func(key string) bool {
		return Fold(key) != Fold(name) || hasValue && Fold(params[key]) != Fold(value)
	})
}

var punctuation = strings.NewReplacer("-", "", "_", "")

// Fold gives all the spellings of a parameter's name or value one form.
func Fold(word string) string {
	switch word = punctuation.Replace(strings.ToLower(word)); word {
	case "1", "yes", "on":
		return "true"
	case "0", "no", "off":
		return "false"
	}
	return word
}

// SetDefault sets a parameter that is not set yet, unless value is empty.
func SetDefault(params map[string]string, key, value string) {
	if _, set := params[key]; !set && value != "" {
		params[key] = value
	}
}

// Take removes a parameter, and returns its value.
func Take(params map[string]string, key string) string {
	defer delete(params, key)
	return params[key]
}

// TakeCredentials moves the parameters for the user and the password to their places. They override what is there, as in libpq.
func TakeCredentials(u *backend.URL) {
	take := func(to *string, names ...string) {
		for _, name := range names {
			for _, key := range matching(u.Params, name) {
				*to = cmp.Or(Take(u.Params, key), *to)
			}
		}
	}
	take(&u.User, "username", "user")
	take(&u.Password, "pwd", "pass", "password")
}
