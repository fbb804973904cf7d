//go:build !linux

package integration

import (
	"testing"

	"github.com/anylock/anylock/conformance"
)

func diskFaults(*testing.T, string) []conformance.Fault { return nil }
