// Package layout has the parts of the stored formats that stores have in
// common: how a name becomes a key, and a claim a record.
package layout

import "strings"

const hexDigits = "0123456789ABCDEF"

// An Alphabet lists the characters that a store's keys have as they are,
// besides letters, digits, _ and -.
type Alphabet string

// The alphabets in use.
const (
	Plain Alphabet = ""
	Redis Alphabet = ":./"
)

func (a Alphabet) has(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' ||
		c == '_' || c == '-' || strings.IndexByte(string(a), c) >= 0
}

// Escape writes each byte that is not in the alphabet as = and two upper-case
// hexadecimal digits. (Some Consul releases refuse % in a key.) It keeps
// prefixes, and never gives = and a lower-case letter, so drivers can name keys
// of their own that way.
func (a Alphabet) Escape(name string) string {
	i := 0
	for i < len(name) && a.has(name[i]) {
		i++
	}
	if i == len(name) {
		return name
	}
	key := append(make([]byte, 0, 2*len(name)), name[:i]...)
	for ; i < len(name); i++ {
		if c := name[i]; a.has(c) {
			key = append(key, c)
		} else {
			key = append(key, '=', hexDigits[c>>4], hexDigits[c&15])
		}
	}
	return string(key)
}

// Unescape returns the name that Escape turns into key, if there is one.
func (a Alphabet) Unescape(key string) (string, bool) {
	name := make([]byte, 0, len(key))
	for i := 0; i < len(key); i++ {
		c := key[i]
		if c == '=' && i+2 < len(key) {
			c = byte(strings.IndexByte(hexDigits, key[i+1])<<4 | strings.IndexByte(hexDigits, key[i+2]))
			i += 2
		}
		name = append(name, c)
	}
	return string(name), key != "" && a.Escape(string(name)) == key
}

// UnescapeAll returns the names of those keys that have one.
func (a Alphabet) UnescapeAll(keys []string) (names []string) {
	for _, key := range keys {
		if name, ok := a.Unescape(key); ok {
			names = append(names, name)
		}
	}
	return names
}

// Prefix returns the namespace with its separator, which an empty one drops.
func Prefix(namespace, separator string) string {
	if namespace == "" {
		return ""
	}
	return namespace + separator
}
