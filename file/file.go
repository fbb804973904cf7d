// Package file keeps locks in a folder, for the processes of one machine. It is not
// for network file systems.
//
//	file:///var/lock/anylock
//	file:///C:/ProgramData/anylock
package file

import (
	"errors"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
)

func init() {
	dsn.Register("file", backend.Driver{Open: func(u backend.URL) (backend.Backend, error) {
		dir := u.Path
		if runtime.GOOS == "windows" {
			dir = strings.TrimPrefix(dir, "/")
		}
		switch host := strings.Join(u.Hosts, ","); {
		case host == "." || host == "..":
			dir = host + u.Path
		case host != "" && host != "localhost", dir == "":
			return nil, errors.New("the URL is file:///absolute/folder or file://./relative/folder")
		}
		return New(filepath.FromSlash(dir)), nil
	}}, dsn.Dialect{})
}

// New returns a backend that keeps its files under dir, and makes that if need be.
// Every user who may write dir can use the locks in it, whatever their umask.
func New(dir string) backend.Backend {
	return backend.Func(func(s backend.Settings) (backend.Conn, error) {
		if dir == "" {
			return nil, errors.New("the folder's name is empty")
		}
		dir, err := filepath.Abs(dir)
		if err != nil {
			return nil, err
		}
		return connect(dir, s.Namespace), nil
	})
}
