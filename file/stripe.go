package file

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"
)

// digest names a file. No text can lead outside the folder through it, or collide on
// a file system that folds case.
func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

// A stripe is a folder with the locks whose digests start with one digit. Its guard
// is held only while those are changed.
type stripe struct {
	folder  folder
	dir     string
	guard   guard
	peeking sync.Mutex // bounds the threads and open files of any number of waiters
}

// probe checks that a file can be written. It needs no guard, so a stopped process
// keeps nobody from opening a client.
func (s *stripe) probe() error {
	if err := s.folder.ensure(s.guardPath()); err != nil {
		return err
	}
	path := filepath.Join(s.dir, "ping."+rand.Text())
	f, err := s.folder.create(path)
	if err != nil {
		return err
	}
	_, err = f.WriteString("ok\n")
	return errors.Join(err, f.Close(), s.folder.remove(path))
}

// reserve returns a number above all earlier ones, with room for n claims after it.
// It is at least the time and at least the stored counter, so numbers still rise if the
// folder is lost or if the clock goes back.
// The caller must sync and close the counter before it reports a claim.
func (s *stripe) reserve(n int) (last int64, counter *os.File, err error) {
	path := filepath.Join(s.dir, "counter")
	counter, err = s.folder.open(path)
	if errors.Is(err, fs.ErrPermission) { // an earlier release made it for another user
		var content []byte
		if content, err = os.ReadFile(path); err == nil {
			err = s.replace(path, fmt.Appendf(nil, "%019d\n", parseCounter(content)), true)
		}
		if err == nil {
			counter, err = s.folder.open(path)
		}
	} else if errors.Is(err, fs.ErrNotExist) {
		counter, err = s.folder.create(path)
	}
	if err != nil {
		return 0, nil, err
	}
	text := make([]byte, 20)
	size, _ := counter.ReadAt(text, 0)
	last = max(parseCounter(text[:size]), time.Now().UnixMicro())
	if _, err = counter.WriteAt(fmt.Appendf(nil, "%019d\n", last+int64(n)), 0); err != nil {
		return 0, nil, errors.Join(err, counter.Close())
	}
	return last, counter, nil
}

// parseCounter gives 0 for a file that is damaged.
func parseCounter(content []byte) int64 {
	n, _ := strconv.ParseInt(strings.TrimSpace(string(content)), 10, 64)
	return n
}

// replace writes a file so that a crash leaves either the old content or the new.
func (s *stripe) replace(path string, content []byte, durable bool) error {
	temporary := filepath.Join(s.dir, "new")
	f, err := s.folder.create(temporary)
	if errors.Is(err, fs.ErrExist) { // a write failed or crashed, perhaps another user's
		if err = s.folder.remove(temporary); err == nil {
			f, err = s.folder.create(temporary)
		}
	}
	if err != nil {
		return err
	}
	if _, err = f.Write(content); err == nil && durable {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = rename(temporary, path)
	}
	if err != nil || !durable || runtime.GOOS == "windows" {
		return err
	}
	dir, err := os.Open(s.dir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// overwrite writes over a file of the given size, which needs no free space. Content
// that is shorter gets spaces after it, which JSON allows.
func (s *stripe) overwrite(path string, content []byte, size int, durable bool) error {
	f, err := s.folder.open(path)
	if err != nil {
		return err
	}
	if _, err = f.Write(append(content, bytes.Repeat([]byte{' '}, size-len(content))...)); err == nil && durable {
		err = f.Sync()
	}
	if err == nil && len(content) < size {
		err = f.Truncate(int64(len(content)))
	}
	return errors.Join(err, f.Close())
}

// files lists the stripe's locks, in order.
func (s *stripe) files() (paths []string, err error) {
	entries, err := os.ReadDir(s.dir)
	for _, e := range entries {
		if strings.HasSuffix(e.Name(), ".json") {
			paths = append(paths, filepath.Join(s.dir, e.Name()))
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return paths, err
}
