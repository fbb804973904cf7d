//go:build !linux

package file_test

import (
	"testing"

	"github.com/anylock/anylock/conformance"
)

func diskFaults(*testing.T, string) []conformance.Fault { return nil }
