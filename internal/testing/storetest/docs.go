package storetest

import (
	"os"
	"strings"
	"testing"
)

// LeastRights returns the block of code under that heading in a backend's page, so that what is tested is what users copy.
func LeastRights(t testing.TB, backend string) string {
	t.Helper()
	page, err := os.ReadFile("../../docs/backends/" + backend + ".md")
	Must(t, err)
	_, section, _ := strings.Cut(string(page), "## Least rights")
	_, block, _ := strings.Cut(strings.Split(section, "```")[1], "\n")
	return block
}
