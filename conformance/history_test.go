package conformance

import (
	"strings"
	"testing"
)

func TestATokenThatFellHidesNoSecondHolder(t *testing.T) {
	var h history
	for i, s := range []step{{acquired, "a", 1, 9}, {kind: released}, {acquired, "b", 1, 2}, {acquired, "c", 1, 10}} {
		h.add(max(i-1, 0), s, int64(i), int64(i))
	}
	if got := h.explain(); !strings.Contains(got, "a token that fell: worker 1 of b") || !strings.Contains(got, "too many holders: worker 2 of c") {
		t.Error(got)
	}
}
