package conformance

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"
)

// A step is something that a worker did with a lock.
type step struct {
	kind  stepKind
	by    string // the client
	limit int    // the holders that an acquire tolerates
	value int64  // an acquire's token, or the counter after an increment
}

type stepKind string

const (
	acquired    stepKind = "acquire"
	released    stepKind = "release"
	incremented stepKind = "increment"
)

// lockState is the model of one lock and the counter that it guards.
type lockState struct {
	holders   int
	exclusive bool
	token     int64 // the highest so far
	counter   int64
}

func (s lockState) next(op step) (lockState, bool) {
	legal := true
	switch op.kind {
	case acquired:
		legal = !s.exclusive && s.holders < op.limit && (op.limit > 1 || op.value > s.token)
		s.holders, s.exclusive, s.token = s.holders+1, op.limit == 1, max(s.token, op.value)
	case released:
		s.holders, s.exclusive = s.holders-1, false
	case incremented:
		s.counter++
		legal = op.value == s.counter
	}
	return s, legal
}

// A history is the steps taken on one lock, and a counter that checks tokens as a
// fenced resource would.
type history struct {
	name string

	mu      sync.Mutex
	start   lockState // before steps
	steps   []porcupine.Operation
	fence   int64
	counter int64
}

var epoch = time.Now()

func now() int64 { return int64(time.Since(epoch)) }

func (h *history) add(worker int, op step, from, to int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.steps = append(h.steps, porcupine.Operation{ClientId: worker, Input: op, Call: from, Return: to})
}

// access reads the counter, after setting it to write if that is not 0. It refuses
// a token below the highest that it has seen.
func (h *history) access(token, write int64) (value int64, ok bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if token < h.fence {
		return 0, false
	}
	h.fence, h.counter = token, cmp.Or(write, h.counter)
	return h.counter, true
}

// verify checks the steps so far, when no lock is held, and forgets them.
func (h *history) verify(label string) error {
	model := porcupine.Model{
		Init: func() any { return h.start },
		Step: func(state, input, _ any) (bool, any) {
			next, legal := state.(lockState).next(input.(step))
			return legal, next
		},
		DescribeOperation: func(input, _ any) string { return fmt.Sprintf("%v", input) },
	}
	const limit = time.Minute
	switch porcupine.CheckOperationsTimeout(model, h.steps, limit) {
	case porcupine.Unknown:
		return fmt.Errorf("the checker reached no verdict on %q in %v", h.name, limit)
	case porcupine.Illegal:
		_, info := porcupine.CheckOperationsVerbose(model, h.steps, limit)
		picture := filepath.Join(cmp.Or(os.Getenv("ANYLOCK_REPORT"), os.TempDir()), fileName("anylock "+label+" "+h.name)+".html")
		if err := porcupine.VisualizePath(model, info, picture); err != nil {
			picture = err.Error()
		}
		return fmt.Errorf("on %q %s; see %s", h.name, h.explain(), picture)
	}
	for _, op := range h.steps {
		if op := op.Input.(step); op.kind == acquired {
			h.start.token = max(h.start.token, op.value)
		}
	}
	h.start.counter, h.steps = h.counter, nil
	return nil
}

// explain says who first broke each rule of an illegal history, and when, so that a token which fell does
// not hide a second holder. Grants and releases are instants, so their order is not in doubt.
func (h *history) explain() string {
	state, holders := h.start, map[int]string{}
	var crowded, fell, lost string
	highest := fmt.Sprintf("the token %d of an earlier round", state.token)
	for _, op := range slices.SortedFunc(slices.Values(h.steps), func(a, b porcupine.Operation) int { return cmp.Compare(a.Return, b.Return) }) {
		s := op.Input.(step)
		at := clock(epoch.Add(time.Duration(op.Return)))
		who := fmt.Sprintf("worker %d of %s (token %d, granted at %s)", op.ClientId, s.by, s.value, at)
		next, legal := state.next(s)
		switch {
		case legal:
		case s.kind == incremented:
			lost = cmp.Or(lost, fmt.Sprintf("an update was lost: at %s worker %d of %s wrote %d over %d", at, op.ClientId, s.by, s.value, state.counter))
		case state.exclusive || state.holders >= s.limit:
			crowded = cmp.Or(crowded, fmt.Sprintf("promise 1 is broken, with too many holders: %s joined %s", who, strings.Join(slices.Sorted(maps.Values(holders)), " and ")))
		default:
			fell = cmp.Or(fell, fmt.Sprintf("promise 2 is broken, with a token that fell: %s came after %s", who, highest))
		}
		if next.token > state.token {
			highest = who
		}
		switch state = next; s.kind {
		case acquired:
			holders[op.ClientId] = who
		case released:
			delete(holders, op.ClientId)
		}
	}
	broken := slices.DeleteFunc([]string{crowded, fell, lost}, func(finding string) bool { return finding == "" })
	return cmp.Or(strings.Join(broken, "; "), "the checker found no legal order of the steps")
}
