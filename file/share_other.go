//go:build !unix

package file

import "os"

// share has nothing to do on Windows, where a new file inherits its folder's access list.
func share(*os.Root, *os.File) {}
