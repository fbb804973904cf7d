package batch_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/batch"
)

// record returns a Report that appends to each item's text, so that a second report shows.
func record(results []string) backend.Report[string] {
	return func(i int, result string, err error) { results[i] += fmt.Sprint(result, "/", err) }
}

func initial(word *string) byte { return (*word)[0] }

func TestEachItemGetsOneResultAtItsOwnPosition(t *testing.T) {
	// The part of the b's fails after its first item.
	handle := func(key byte, words []string, report backend.Report[string]) error {
		for i, word := range words {
			if report(i, strings.ToUpper(word), nil); key == 'b' {
				return errors.New("failed")
			}
		}
		return nil
	}
	for items, want := range map[string][]string{
		"":               {},
		"b1 b2":          {"B1/<nil>", "/failed"},
		"a1 b1 a2 b2 c1": {"A1/<nil>", "B1/<nil>", "A2/<nil>", "/failed", "C1/<nil>"},
	} {
		got := make([]string, len(want))
		batch.Run(batch.Split(strings.Fields(items), record(got), initial), 2, handle)
		if !slices.Equal(got, want) {
			t.Errorf("%q gave %q, want %q", items, got, want)
		}
	}
}

func TestAPartOfAPartReportsToTheWholeBatch(t *testing.T) {
	got := make([]string, 4)
	outer := batch.NewPart[string](record(got))
	outer.Add(1, "x")
	outer.Add(3, "y")
	inner := batch.NewPart[string](outer.Report)
	inner.Add(1, outer.Items[1])
	inner.Report(0, inner.Items[0], nil)
	outer.Finish(errors.New("failed"))
	if want := []string{"", "/failed", "", "y/<nil>"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestPartsRunTogetherUpToTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		batch.Run(batch.Split(strings.Fields("a b c d e f"), record(nil), initial), 3, func(byte, []string, backend.Report[string]) error {
			time.Sleep(time.Second)
			return nil
		})
		if took := time.Since(start); took != 2*time.Second {
			t.Errorf("six parts of a second each took %v, three at a time", took)
		}
	})
}
