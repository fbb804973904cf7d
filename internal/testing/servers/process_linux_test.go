package servers

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestKillReturnsOnceTheChildrenAreDead(t *testing.T) {
	const children = 50
	dir := t.TempDir()
	script := "for i in $(seq " + strconv.Itoa(children) + "); do sleep 60 & echo $!; done; wait"
	log := filepath.Join(dir, "log")
	shell, err := processRunner{}.start(t.Context(), command{[]string{"sh", "-c", script}, dir, log, false})
	if err != nil {
		t.Fatal(err)
	}
	var pids []string
	for len(pids) < children {
		time.Sleep(10 * time.Millisecond)
		output, _ := os.ReadFile(log)
		pids = strings.Fields(string(output))
	}
	if err := shell.kill(); err != nil {
		t.Fatal(err)
	}
	for _, field := range pids {
		if pid, _ := strconv.Atoi(field); isRunning(pid) {
			t.Fatalf("the child %d still runs", pid)
		}
	}
}
