package storetest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/layout"
	"github.com/anylock/anylock/internal/testing/servers"
)

// SweepsAResultThatCrossesASweep is for a store that keeps results in buckets, which are swept on a whole
// second. Each client's second result is on its way at a slightly different moment of the sweep for its first.
func SweepsAResultThatCrossesASweep(t *testing.T, s *servers.Store) {
	const clients, step = 16, 8 * time.Millisecond
	route := Relay(t, s.Nodes[0].Addr)
	route.Delay(10 * time.Millisecond)
	namespace := func(i int) string { return fmt.Sprint("crossing", i) }
	var calls sync.WaitGroup
	for i := range clients {
		c, ctx := Open(t, s.URLVia(route.Addr()), anylock.WithNamespace(namespace(i))), Within(t)
		onceAt := func(key string, end time.Time) {
			_, _, err := c.Once(ctx, key, backend.MinKeep, func(context.Context) ([]byte, error) {
				time.Sleep(time.Until(end))
				return nil, nil
			})
			if err != nil {
				t.Error(err)
			}
		}
		calls.Go(func() {
			second := time.Now().Truncate(time.Second).Add(2 * time.Second)
			onceAt("first", second)
			onceAt("second", second.Add(time.Second-time.Duration(i)*step))
		})
	}
	calls.Wait()
	for i := range clients {
		auditor, _ := Connect(t, Backend(t, s.URL()), namespace(i)).(backend.Auditor)
		Eventually(t, "the results of "+namespace(i)+" are swept", func() bool {
			left, err := auditor.Residue(Within(t))
			Must(t, err)
			return !slices.ContainsFunc(left, func(key string) bool { return strings.Contains(key, layout.Results+"/") })
		})
	}
}
