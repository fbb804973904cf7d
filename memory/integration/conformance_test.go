package integration

import (
	"context"
	"testing"

	"github.com/anylock/anylock/conformance"
	"github.com/anylock/anylock/memory"
)

func TestConformance(t *testing.T) {
	conformance.Run(t, func(*testing.T) conformance.Store {
		setDown := func(down bool) func(context.Context) error {
			return func(context.Context) error {
				memory.Named("test").SetDown(down)
				return nil
			}
		}
		return conformance.Store{Name: "memory", URL: "mem://test", InProcess: true, Capacity: 10_000,
			Faults: []conformance.Fault{{Name: "server paused", Inject: setDown(true), Heal: setDown(false)}}}
	})
}
