package guards

import (
	"bufio"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

// A program gets this checkout as users get a release: by git, and with no replace directive.
func TestAnImporterIsLightAndOutlastsARotation(t *testing.T) {
	s := servers.Need(t, servers.Redis, servers.Options{})
	repository, program := t.TempDir(), t.TempDir()
	run := func(dir string, argv ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
		cmd.Dir, cmd.Stderr = dir, t.Output()
		output, err := cmd.Output()
		storetest.Must(t, err)
		return strings.TrimSpace(string(output))
	}
	run(repository, "git", "init", "--quiet", "--bare")
	git := []string{"git", "--git-dir", repository, "--work-tree", ".", "-c", "user.name=test", "-c", "user.email=test@example.invalid"}
	run(root, append(git, "add", ".")...)
	run(root, append(git, "commit", "--quiet", "--no-gpg-sign", "--no-verify", "--message", "The checkout")...)
	run(root, append(git, "tag", "--no-sign", "v0.0.1")...)

	// The made-up release must not stay in the usual cache, which still supplies the other modules.
	for name, value := range map[string]string{
		"GOPROXY":    "file://" + run(root, "go", "env", "GOMODCACHE") + "/cache/download," + run(root, "go", "env", "GOPROXY"),
		"GOMODCACHE": t.TempDir(), "GOFLAGS": "-modcacherw -trimpath -buildvcs=false", "GONOPROXY": module, "GOSUMDB": "off", "GOWORK": "off",
		"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0": "https://" + module, "GIT_ALLOW_PROTOCOL": "file",
	} {
		t.Setenv(name, value)
	}
	storetest.Must(t, os.CopyFS(program, os.DirFS("testdata/importer")))
	storetest.Must(t, os.WriteFile(filepath.Join(program, "go.mod"), []byte("module importer\ngo 1.26.0\nrequire "+module+" v0.0.1\n"), 0o600))
	run(program, "go", "mod", "tidy")
	sums, err := os.ReadFile(filepath.Join(program, "go.sum"))
	if storetest.Must(t, err); strings.Count(string(sums), "\n") > 40 {
		t.Errorf("go.sum has over 40 lines:\n%s", sums)
	}
	if version := run(program, "go", "list", "-m", "-f", "{{.GoVersion}}"); version != "1.26.0" {
		t.Errorf("the program now needs Go %s", version)
	}
	run(program, "go", "build", "-o", "importer")

	file := filepath.Join(program, "password")
	rotate := func(password string) {
		storetest.Must(t, errors.Join(os.WriteFile(file, []byte(password+"\n"), 0o600),
			s.Redis(t.Context(), "ACL SETUSER app on ~* &* +@all resetpass >"+password), s.Redis(t.Context(), "CLIENT KILL USER app")))
	}
	rotate("first")
	importer := exec.CommandContext(t.Context(), filepath.Join(program, "importer"), "redis://app@"+s.Nodes[0].Addr+"?ttl=4s&password_file="+file)
	importer.Stderr = t.Output()
	input, inputErr := importer.StdinPipe()
	output, outputErr := importer.StdoutPipe()
	storetest.Must(t, errors.Join(inputErr, outputErr, importer.Start()))
	_, err = bufio.NewReader(output).ReadString('\n')
	storetest.Must(t, err)
	rotate("second")
	_, err = io.WriteString(input, "\n")
	storetest.Must(t, errors.Join(err, importer.Wait()))
}
