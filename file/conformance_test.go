package file_test

import (
	"testing"

	"github.com/anylock/anylock/conformance"
	_ "github.com/anylock/anylock/file"
)

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		return conformance.Store{Name: "file", URL: "file://" + t.TempDir()}
	})
}
