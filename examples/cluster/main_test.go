package main

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestMain(m *testing.M) {
	if os.Getenv("EXAMPLE_MAIN") != "" {
		main()
		return
	}
	m.Run()
}

func TestWorkGoesOn(t *testing.T) {
	t.Setenv("EXAMPLE_MAIN", "1")
	output, err := exec.Command(os.Args[0]).Output()
	_, after, killed := strings.Cut(string(output), "killing the leader")
	tokens := regexp.MustCompile(`token \d+`).FindAllString(string(output), -1)
	if err != nil || !killed || strings.Count(after, "works") != 8 || !slices.IsSorted(tokens) {
		t.Errorf("%v:\n%s", err, output)
	}
}
