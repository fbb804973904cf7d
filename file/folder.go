package file

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// A folder is the absolute path of the folder that the user named.
//
// Whoever may write it must be able to use all that others make in it, whatever their
// umask. So what is made gets the folder's owner and group, as far as the system allows,
// and is opened to the classes of user that may write the folder.
type folder string

// create makes a file that does not exist yet.
func (dir folder) create(path string) (f *os.File, err error) {
	err = dir.within(path, func(root *os.Root, name string) error {
		if f, err = root.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666); err == nil {
			share(root, f)
		}
		return err
	})
	return f, err
}

// open opens a file for writing, and follows no link out of the file's own folder. Another
// user may have put one there, to make this process write to a file of its own.
func (dir folder) open(path string) (f *os.File, err error) {
	err = dir.within(path, func(root *os.Root, name string) error {
		parent, err := root.OpenRoot(filepath.Dir(name))
		if err != nil {
			return err
		}
		defer func() { _ = parent.Close() }()
		f, err = parent.OpenFile(filepath.Base(name), os.O_RDWR, 0)
		return err
	})
	return f, err
}

func (dir folder) remove(path string) error { return dir.within(path, (*os.Root).Remove) }

// ensure makes an empty file and the folders that lead to it, unless they exist.
func (dir folder) ensure(path string) error {
	if err := os.MkdirAll(string(dir), 0o777); err != nil {
		return err
	}
	return dir.within(path, func(root *os.Root, name string) error {
		parts := strings.Split(name, string(filepath.Separator))
		for i := 1; i < len(parts); i++ {
			if err := publish(root, filepath.Join(parts[:i]...), parts[i:]); err != nil {
				return err
			}
		}
		if err := build(root, name, nil); !errors.Is(err, fs.ErrExist) {
			return err
		}
		return nil
	})
}

// publish builds a missing folder under another name first, so that no other user finds
// it before it is shared. It is not empty, so another process's rename cannot replace it.
func publish(root *os.Root, name string, inside []string) error {
	if _, err := root.Stat(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	temporary := name + "." + rand.Text()
	defer func() { _ = root.RemoveAll(temporary) }()
	if err := build(root, temporary, inside); err != nil {
		return err
	}
	err := root.Rename(temporary, name)
	if _, missing := root.Stat(name); missing == nil { // another process may have been first
		return nil
	}
	return err
}

// build makes name an empty file, or else a folder with the path inside in it.
func build(root *os.Root, name string, inside []string) error {
	flags := os.O_CREATE | os.O_EXCL
	if len(inside) > 0 {
		if err := root.Mkdir(name, 0o777); err != nil {
			return err
		}
		flags = os.O_RDONLY
	}
	f, err := root.OpenFile(name, flags, 0o666)
	if err != nil {
		return err
	}
	share(root, f)
	if err := f.Close(); err != nil || len(inside) == 0 {
		return err
	}
	return build(root, filepath.Join(name, inside[0]), inside[1:])
}

// within confines do to the folder, so that no link in it can make root give away a
// file elsewhere. name is path from there.
func (dir folder) within(path string, do func(root *os.Root, name string) error) error {
	name, err := filepath.Rel(string(dir), path)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(string(dir))
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	if err := do(root, name); err != nil {
		return fmt.Errorf("in %s: %w", dir, err)
	}
	return nil
}
