package integration

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/anylock/anylock/internal/testing/storetest"
)

// testdata/layout-1 is a node's folder, with each file compressed. Its snapshot has the
// holder and the result, and its log has the waiter after that. It is never changed.
func TestReadsAFolderOfLayout1(t *testing.T) {
	dir, fixture := t.TempDir(), os.DirFS("../testdata/layout-1")
	storetest.Must(t, fs.WalkDir(fixture, ".", func(path string, e fs.DirEntry, err error) error {
		if err != nil || e.IsDir() {
			return errors.Join(err, os.MkdirAll(filepath.Join(dir, path), 0o700))
		}
		packed, _ := fs.ReadFile(fixture, path)
		r, err := gzip.NewReader(bytes.NewReader(packed))
		storetest.Must(t, err)
		content, _ := io.ReadAll(r)
		return os.WriteFile(filepath.Join(dir, strings.TrimSuffix(path, ".gz")), content, 0o600)
	}))
	storetest.ReadFixture(t, storetest.Open(t, "raft://node.invalid:7000?listen=127.0.0.1:0&timeout=20&dir="+dir))
}
