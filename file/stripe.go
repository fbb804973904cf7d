package file

import (
	"context"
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
	"time"

	"github.com/gofrs/flock"
)

// digest names a file. No text can lead outside the folder through it, or collide on
// a file system that folds case.
func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

// A stripe is a folder with the locks whose digests start with one digit. Its guard
// is held only while those are read and written.
type stripe struct {
	dir  string
	turn chan struct{} // keeps this client's goroutines from polling the guard
}

func (s *stripe) locked(ctx context.Context, do func() error) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	guard := flock.New(filepath.Join(s.dir, "guard"), flock.SetPermissions(0o666))
	_, err := guard.TryLockContext(ctx, 200*time.Microsecond)
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(s.dir, 0o777); err == nil {
			_, err = guard.TryLockContext(ctx, 200*time.Microsecond)
		}
	}
	if err != nil {
		return err
	}
	return errors.Join(do(), guard.Unlock())
}

// reserve returns a number above all earlier ones, with room for n claims after it.
// The clock keeps that so if the folder is lost, and the disk if the clock goes back.
func (s *stripe) reserve(n int) (int64, error) {
	f, err := os.OpenFile(filepath.Join(s.dir, "counter"), os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return 0, err
	}
	text := make([]byte, 20)
	size, _ := f.ReadAt(text, 0)
	last, _ := strconv.ParseInt(strings.TrimSpace(string(text[:size])), 10, 64)
	last = max(last, time.Now().UnixMicro())
	_, err = f.WriteAt(fmt.Appendf(nil, "%019d\n", last+int64(n)), 0)
	return last, errors.Join(err, f.Sync(), f.Close())
}

// replace writes a file so that a crash leaves either the old content or the new.
func (s *stripe) replace(path string, content []byte, durable bool) error {
	temporary := filepath.Join(s.dir, "new")
	f, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666)
	if err != nil {
		return err
	}
	if _, err = f.Write(content); err == nil && durable {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = os.Rename(temporary, path)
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

// files lists the stripe's locks.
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
