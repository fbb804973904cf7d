//go:build linux

package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/anylock/anylock/internal/testing/storetest"
)

func TestMove(t *testing.T) {
	old, next := "file://"+t.TempDir()+"?timeout=20&owner=laggard", "file://"+t.TempDir()+"?timeout=20"
	var urls struct{ During, After string }
	plan := start(t, "move", "plan", old, next, "--json").exits(0)
	storetest.Must(t, json.Unmarshal([]byte(plan), &urls))
	contains(t, plan, urls.During)
	contains(t, start(t, "move", "plan", old, next).exits(0), urls.During+"\n", urls.After+"\n")

	job := func(url string) string {
		return start(t, "run", "--url", url, "--once-per", "8000h", "job", "--", "echo", "ran").exits(0)
	}
	contains(t, job(old), "ran")
	laggard := storetest.Open(t, old)
	storetest.Lock(t, laggard, "x\x1b")
	contains(t, start(t, "move", "status", urls.During).exits(0), "Phase: during", `"x\x1b"`, "old-only", "laggard")
	start(t, "move", "copy", urls.During).exits(1)
	storetest.Must(t, laggard.Close())

	t.Setenv("ANYLOCK_URL", urls.During)
	contains(t, start(t, "move", "copy", "--namespace", "other").exits(0), `"other"`, "0 copied")
	contains(t, start(t, "move", "copy").exits(0), "1 copied", "safe to roll out")
	if output := job(urls.After); output != "" {
		t.Errorf("the job ran again: %s", output)
	}
	storetest.Lock(t, storetest.Open(t, urls.After), "y")
	contains(t, start(t, "move", "status", "--json").exits(0), `"phase": "switched"`, `"client": "after"`)
	start(t, "move", "copy").exits(1)

	secret := "redis://h?token_base=1&from=redis%3A%2F%2F%3Ahunter2%40h"
	for _, args := range [][]string{{"plan", old, old}, {"plan", old}, {"copy", urls.After}, {"status", next + "&from=mem://"}, {secret}, {"status", "--json=" + secret}} {
		p := start(t, append([]string{"move"}, args...)...)
		if p.exits(exitUsage); strings.Contains(p.errors.String(), "hunter2") {
			t.Errorf("a password shows in: %s", p.errors.String())
		}
	}
}
