// Package guards has the tests that are about the whole repository.
package guards

import (
	"cmp"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	root   = "../.."
	module = "github.com/anylock/anylock"
)

// clients has each driver, and what only it may link.
var clients = map[string]string{
	"memory": "", "file": "gofrs/flock", "redis": "go-redis", "redlock": "go-redis", "etcd": "go.etcd.io/etcd",
	"zookeeper": "go-zookeeper", "mysql": "go-sql-driver", "postgres": "jackc/pgx", "consul": "hashicorp/consul", "raft": "hashicorp/raft",
	"kubernetes": "k8s.io/", "mongodb": "go.mongodb.org", "nats": "nats-io/",
}

func list(t *testing.T, args ...string) string {
	t.Helper()
	output, err := exec.Command("go", append([]string{"list"}, args...)...).Output()
	if err != nil {
		t.Fatal(err)
	}
	return string(output)
}

func TestAProgramLinksOnlyItsOwnStoresClient(t *testing.T) {
	for driver, own := range clients {
		linked := list(t, "-deps", module, module+"/election", module+"/fence", module+"/console", module+"/idempotency", module+"/adapters", module+"/"+driver)
		for _, other := range append(slices.Collect(maps.Values(clients)), "testcontainers", "opentelemetry", "porcupine", "cobra") {
			if other != "" && strings.Contains(linked, other) != (other == own) {
				t.Errorf("a program with %s links %s: %t", driver, other, other != own)
			}
		}
	}
}

func TestDriversOnTheKitImportNothingInternal(t *testing.T) {
	imports := list(t, "-f", "{{.Name}}: {{.Imports}}", module+"/kubernetes", module+"/mongodb", module+"/nats", module+"/examples/driver")
	if strings.Contains(imports, module+"/internal") {
		t.Errorf("they show what a driver outside the module can do, but import:\n%s", imports)
	}
}

func TestEveryDriverIsTestedAndDocumented(t *testing.T) {
	for path := range strings.FieldsSeq(list(t, "-f", `{{join .Imports " "}}`, module+"/all")) {
		driver := filepath.Base(path)
		test, _ := os.ReadFile(filepath.Join(root, driver, "integration", "conformance_test.go"))
		_, undocumented := os.Stat(filepath.Join(root, "docs", "backends", driver+".md"))
		if _, known := clients[driver]; !known || undocumented != nil || !strings.Contains(string(test), "conformance.Run(") {
			t.Errorf("%s needs a line in clients, a page and a conformance test", driver)
		}
	}
}

func read(t *testing.T, extension string) map[string]string {
	files := map[string]string{}
	if err := filepath.WalkDir(root, func(path string, e fs.DirEntry, err error) error {
		if err == nil && e.IsDir() && path != root && strings.HasPrefix(e.Name(), ".") {
			return filepath.SkipDir
		}
		if err == nil && strings.HasSuffix(path, extension) {
			var content []byte
			content, err = os.ReadFile(path)
			files[path] = string(content)
		}
		return err
	}); err != nil || len(files) == 0 {
		t.Fatal("no files: ", err)
	}
	return files
}

func words(text string) string { return strings.Join(strings.Fields(text), " ") }

var goBlock = regexp.MustCompile("(?s)```go\n(.*?)```")

func TestCodeInTheDocsIsCompiled(t *testing.T) {
	var all strings.Builder
	for _, source := range read(t, ".go") {
		all.WriteString(words(source))
	}
	for path, page := range read(t, ".md") {
		for _, block := range goBlock.FindAllStringSubmatch(page, -1) {
			if !strings.Contains(all.String(), words(block[1])) {
				t.Errorf("%s has code that is in no Go file:\n%s", path, block[1])
			}
		}
	}
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	for path, page := range read(t, ".md") {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`).FindAllStringSubmatch(goBlock.ReplaceAllString(page, ""), -1) {
			target, err := os.ReadFile(filepath.Join(filepath.Dir(path), cmp.Or(link[1], filepath.Base(path))))
			heading := "# " + strings.ReplaceAll(link[2], "-", " ") + "\n"
			if err != nil || link[2] != "" && !strings.Contains(strings.ToLower(strings.ReplaceAll(string(target), "`", "")), heading) {
				t.Errorf("%s has a broken link %s", path, link[0][1:])
			}
		}
	}
}

func TestTroubleshootingQuotesRealMessages(t *testing.T) {
	var all strings.Builder
	for path, source := range read(t, ".go") {
		if !strings.HasSuffix(path, "_test.go") {
			all.WriteString(source)
		}
	}
	rows := regexp.MustCompile("(?m)^\\| `([^|]+)` \\|").FindAllStringSubmatch(read(t, ".md")[filepath.Join(root, "docs", "troubleshooting.md")], -1)
	if len(rows) == 0 {
		t.Fatal("the page has no messages")
	}
	for _, row := range rows {
		for message := range strings.SplitSeq(row[1], "`, `") {
			if !strings.Contains(all.String(), message) {
				t.Errorf("no error says %q", message)
			}
		}
	}
}
