package file

import (
	"os"

	"golang.org/x/sys/unix"
)

// rename puts a file in place of another. A plain rename over a file makes ext4 and
// btrfs write to the disk at once, so that a busy disk would hold up the guard. An
// exchange is as atomic and does not.
func rename(from, to string) error {
	if unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_EXCHANGE) != nil {
		return os.Rename(from, to) // there is no old file, or the file system cannot exchange
	}
	return os.Remove(from)
}
