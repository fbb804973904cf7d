// Package text makes users' bytes safe to show.
package text

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Show returns s if that is plain to read, and otherwise s quoted as in Go, so that
// no two strings look alike and none can drive a terminal.
func Show(s string) string {
	quoted := strconv.Quote(s)
	if quoted[1:len(quoted)-1] == s && strings.TrimSpace(s) == s {
		return s
	}
	return quoted
}

// Readable is Show for a page, where a name should look as it was typed. It quotes only what
// could not be seen, or could pass for another string.
func Readable(s string) string {
	hidden := func(r rune) bool {
		const joiner, nonJoiner = '\u200d', '\u200c' // Emoji and some scripts need these.
		return !unicode.IsGraphic(r) && r != joiner && r != nonJoiner
	}
	looksQuoted := strings.HasPrefix(s, `"`) && strings.HasSuffix(s, `"`)
	if utf8.ValidString(s) && !strings.ContainsFunc(s, hidden) && strings.TrimSpace(s) == s && !looksQuoted {
		return s
	}
	return strconv.QuoteToGraphic(s)
}
