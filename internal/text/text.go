// Package text makes users' bytes safe to show.
package text

import (
	"strconv"
	"strings"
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
