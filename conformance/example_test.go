package conformance_test

import (
	"testing"

	"github.com/anylock/anylock/conformance"
)

func ExampleRun() {
	// This is the body of a driver's TestConformance.
	_ = func(t *testing.T) {
		conformance.Run(t, func(t *testing.T) conformance.Store {
			return conformance.Store{Name: "file", URL: "file://" + t.TempDir()}
		})
	}
}
