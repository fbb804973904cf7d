// Package secret reads passwords and keys as they rotate, and keeps them out of errors.
package secret

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"
)

// ReadFile has a limit, since the path may be that of a device or a log.
func ReadFile(path string) ([]byte, error) {
	const limit = 1 << 20
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	b, err := io.ReadAll(io.LimitReader(f, limit+1))
	if len(b) > limit {
		return nil, fmt.Errorf("%s is larger than 1 MiB", path)
	}
	return b, err
}

// ReadText returns the text of a file, less a byte order mark and the line breaks at its end.
func ReadText(path string) (string, error) {
	b, err := ReadFile(path)
	text := strings.TrimRight(strings.TrimPrefix(string(b), "\ufeff"), "\r\n")
	if err == nil && text == "" {
		err = fmt.Errorf("%s is empty", path)
	}
	return text, err
}

// Follow calls load, which reads the paths, and returns a function that calls it again. That gives
// the last good value if load fails, as it may while the files are being replaced.
func Follow[T any](load func() (T, error), paths ...string) (latest func() T, err error) {
	first, err := load()
	if err != nil {
		return nil, err
	}
	var good atomic.Pointer[T]
	good.Store(&first)
	return func() T {
		for _, path := range paths { // A pipe has been used up, and opening it again could block.
			if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() && !info.IsDir() {
				return *good.Load()
			}
		}
		value, err := load()
		if err != nil {
			return *good.Load()
		}
		good.Store(&value)
		return value
	}, nil
}
