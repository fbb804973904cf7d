//go:build unix

package file

import (
	"io/fs"
	"os"
	"syscall"
)

// share makes a new file or folder usable by all who may write root. It ignores
// failures, since some file systems have no owners, and the maker can use it regardless.
func share(root *os.Root, f *os.File) {
	model, err := root.Stat(".")
	if err != nil {
		return
	}
	made, err := f.Stat()
	if err != nil {
		return
	}
	want, got := model.Sys().(*syscall.Stat_t), made.Sys().(*syscall.Stat_t)
	rights := fs.FileMode(0o666)
	if made.IsDir() {
		rights = 0o777
	}
	mode := made.Mode()
	if want.Uid != got.Uid {
		_ = f.Chown(int(want.Uid), -1) // only root may
	}
	// A group that may only read the folder must not get the rights that the umask left.
	groupWrites := model.Mode()&0o020 != 0 && (want.Gid == got.Gid || f.Chown(-1, int(want.Gid)) == nil)
	switch {
	case model.Mode()&0o002 != 0:
		mode |= rights & 0o077
	case groupWrites:
		mode |= rights & 0o070
	}
	if mode != made.Mode() {
		_ = f.Chmod(mode)
	}
}
