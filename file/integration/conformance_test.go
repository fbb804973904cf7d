package integration

import (
	"context"
	"errors"
	"path/filepath"
	"testing"

	"github.com/gofrs/flock"

	"github.com/anylock/anylock/conformance"
	_ "github.com/anylock/anylock/file"
)

// stuckGuards keeps guards locked, as a process would that was stopped while it had them.
// stripe is a pattern.
func stuckGuards(dir, stripe string) conformance.Fault {
	var guards []*flock.Flock
	return conformance.Fault{Name: "server paused", Refusal: "may be stopped",
		Inject: func(context.Context) error {
			paths, err := filepath.Glob(filepath.Join(dir, "*", stripe, "guard"))
			for _, path := range paths {
				guard := flock.New(path)
				guards, err = append(guards, guard), errors.Join(err, guard.Lock())
			}
			return err
		},
		Heal: func(context.Context) (err error) {
			for _, guard := range guards {
				err = errors.Join(err, guard.Unlock())
			}
			guards = nil
			return err
		}}
}

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		dir := t.TempDir()
		return conformance.Store{Name: "file", URL: "file://" + dir, Capacity: 10_000,
			Faults: append(diskFaults(t, dir), stuckGuards(dir, "?"))}
	})
}
