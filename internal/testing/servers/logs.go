package servers

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// KeepLogs copies log files, given by their servers' names, to a folder that outlives
// the test. It also prints their last lines, since CI may keep only the output.
func KeepLogs(t testing.TB, files map[string]string) {
	t.Helper()
	dir, err := os.MkdirTemp(os.Getenv("ANYLOCK_REPORT"), "anylock-logs-")
	if err != nil {
		t.Errorf("keeping the servers' logs: %v", err)
		return
	}
	for name, path := range files {
		log, err := os.ReadFile(path)
		if err := errors.Join(err, os.WriteFile(filepath.Join(dir, name+".log"), log, 0o600)); err != nil {
			t.Errorf("keeping the log of %s: %v", name, err)
		}
	}
	t.Logf("the servers' logs are kept in %s%s", dir, logTails(files))
}

func (s *Store) logFiles() map[string]string {
	files := map[string]string{}
	for _, n := range slices.Concat(s.Nodes, s.Agents) {
		files[n.name] = n.logFile()
	}
	return files
}

func logTails(files map[string]string) string {
	var b strings.Builder
	for _, name := range slices.Sorted(maps.Keys(files)) {
		b.WriteString(logTail(name, files[name]))
	}
	return b.String()
}

func logTail(name, path string) string {
	const keep = 25
	log, err := os.ReadFile(path)
	if err != nil {
		return ""
	}
	all := strings.Split(strings.TrimSpace(string(log)), "\n")
	return fmt.Sprintf("\n--- log of %s\n%s", name, lines(all[max(0, len(all)-keep):]...))
}
