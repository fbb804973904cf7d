package main

import (
	"os"
	"strings"
	"testing"
)

func TestARunReplacesOnlyTheTablesOfThePage(t *testing.T) {
	page, err := os.ReadFile("../docs/performance.md")
	if err != nil {
		t.Fatal(err)
	}
	got, err := withSummaries(string(page), []row{{entry: entry{name: "anylock"}, store: "etcd", group: "loopback", contest: "spread", ratio: 2.345}})
	if err != nil || !strings.Contains(got, "|\n| etcd |  | 2.3 |  |  |  |\n\n") {
		t.Fatalf("got %v and the page:\n%s", err, got)
	}
	for line := range strings.Lines(string(page)) {
		if !strings.HasPrefix(line, "|") && !strings.Contains(got, line) {
			t.Errorf("the page has lost %q", line)
		}
	}
}
