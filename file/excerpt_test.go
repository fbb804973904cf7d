package file

import (
	"bytes"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/queue"
)

func stateOf(ids ...int) (s queue.State) {
	for _, id := range ids {
		d := backend.Details{ID: strconv.Itoa(id), Limit: 1, Since: time.UnixMicro(1), Value: []byte(`}]},{"id":"2"`)}
		s.Entries, s.Expires = append(s.Entries, backend.Entry{Details: d, Seq: int64(id)}), append(s.Expires, time.UnixMicro(1))
	}
	return s
}

func TestAnEditOfAnExcerptGivesTheSameFile(t *testing.T) {
	file := func(ids ...int) []byte { return encode(`"}]}`, stateOf(ids...)) }
	for name, c := range map[string]struct {
		part                selector
		shown, edited, want []int
	}{
		"the first leaves":    {upTo("1"), []int{1}, nil, []int{2, 3}},
		"the second leaves":   {upTo("2", "1"), []int{1, 2}, []int{1}, []int{1, 3}},
		"the last leaves":     {upTo("3"), []int{1, 2, 3}, []int{1, 2}, []int{1, 2}},
		"one is not there":    {upTo("1", "9"), []int{1, 2, 3}, []int{2, 3}, []int{2, 3}},
		"one joins":           {lastClaim, []int{3}, []int{3, 4}, []int{1, 2, 3, 4}},
		"the last is expired": {lastClaim, []int{3}, []int{4}, []int{1, 2, 4}},
	} {
		e := c.part(file(1, 2, 3))
		if got := e.restore(file(c.edited...)); !bytes.Equal(e.content, file(c.shown...)) || !bytes.Equal(got, file(c.want...)) {
			t.Errorf("%s: the excerpt is %s, and the file %s", name, e.content, got)
		}
	}
	if got, err := readUpTo(bytes.NewReader(file(1, 2, 3)), "2"); !bytes.Equal(got, file(1, 2)) {
		t.Errorf("readUpTo gave %s, %v", got, err)
	}
}

func TestAFileWithAResultOrDamageIsTakenWhole(t *testing.T) {
	s := stateOf(1, 2, 3)
	plain := encode("x", s)
	s.Result = queue.Result{Expires: time.UnixMicro(1)}
	for _, content := range [][]byte{encode("x", s), plain[:len(plain)-5], slices.Concat(plain, []byte(" ")), nil} {
		for _, part := range []selector{upTo("1"), lastClaim} {
			if e := part(content); !bytes.Equal(e.content, content) {
				t.Errorf("the excerpt of %s is %s", content, e.content)
			}
		}
	}
}
