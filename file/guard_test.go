package file

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
)

func TestRenewalsGoBeforeAcquires(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		s := &connect(dir, "").stripes[0]
		var order []purpose
		var callers sync.WaitGroup
		must(t, s.locked(t.Context(), toEdit, func() error {
			for _, p := range []purpose{toAcquire, toRenew, toAcquire, toRenew} {
				callers.Go(func() {
					s.locked(t.Context(), p, func() error {
						order = append(order, p)
						return nil
					})
				})
				synctest.Wait()
			}
			return nil
		}))
		callers.Wait()
		if want := []purpose{toRenew, toRenew, toAcquire, toAcquire}; !slices.Equal(order, want) {
			t.Errorf("the order was %v, want %v", order, want)
		}
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
