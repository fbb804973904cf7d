package queue

import (
	"flag"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/anylock/anylock/backend"
)

func TestMain(m *testing.M) {
	flag.Set("rapid.seed", "1") // the command line can give another
	flag.Set("rapid.checks", "1000")
	m.Run()
}

var limits = rapid.SampledFrom([]int{1, 2, 3, backend.Unlimited})

// holds is the grant rule, word for word.
func holds(queue []backend.Entry, i int) bool {
	for _, e := range queue[:i+1] {
		if len(queue[:i+1]) > e.Limit {
			return false
		}
	}
	return true
}

func TestATableFollowsTheNaiveModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var model []backend.Entry
		expires, told := map[string]time.Time{}, map[string]bool{}
		table, now := Table{Granted: func(id string, _ int64) { told[id] = true }}, time.Unix(0, 0)
		someID := func(t *rapid.T) string { return strconv.Itoa(rapid.IntRange(0, len(expires)).Draw(t, "id")) }
		t.Repeat(map[string]func(*rapid.T){
			"enqueue": func(t *rapid.T) {
				d := backend.Details{ID: strconv.Itoa(len(expires)), Limit: limits.Draw(t, "limit"), TTL: 10}
				noWait := rapid.Bool().Draw(t, "noWait")
				model, expires[d.ID] = append(model, backend.Entry{Details: d, Seq: table.Seq() + 1}), now.Add(d.TTL)
				s := table.Enqueue("x", d, noWait, now)
				if s.State == backend.Waiting && s.Ahead != table.Check("x", d.ID, now).Ahead {
					t.Fatalf("Enqueue and Check disagree on how many are ahead of %s", d.ID)
				}
				if told[d.ID] = s.State == backend.Granted; noWait && !holds(model, len(model)-1) {
					model = model[:len(model)-1]
				}
			},
			"remove": func(t *rapid.T) {
				id := someID(t)
				if table.Remove("x", id, now) != (Index(model, id) >= 0) {
					t.Fatalf("Remove of %s is wrong", id)
				}
				model = slices.DeleteFunc(model, func(e backend.Entry) bool { return e.ID == id })
			},
			"renew": func(t *rapid.T) {
				id, seq := someID(t), rapid.Int64Range(0, table.Seq()).Draw(t, "seq")
				i := Index(model, id)
				if alive := table.Renew("x", id, seq, now); alive != (i >= 0 && (seq == 0 || seq == model[i].Seq && holds(model, i))) {
					t.Fatalf("Renew of %s is wrong", id)
				} else if alive {
					expires[id] = now.Add(10)
				}
			},
			"wait": func(*rapid.T) {
				now = now.Add(3)
				model = slices.DeleteFunc(model, func(e backend.Entry) bool { return !expires[e.ID].After(now) })
			},
			"": func(t *rapid.T) {
				got := table.Entries("x", now)
				if len(got) != len(model) {
					t.Fatalf("the table has %d claims, and the model %d", len(got), len(model))
				}
				for i, e := range got {
					if e.ID != model[i].ID || e.Granted != holds(model, i) || e.Granted != told[e.ID] || i > 0 && e.Seq <= got[i-1].Seq {
						t.Fatalf("claim %d of %+v is wrong; told: %t", i, got, told[e.ID])
					}
				}
			},
		})
	})
}

func TestAWaiterIsNotGrantedWhileItsBlockersStay(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var entries []backend.Entry
		for _, limit := range rapid.SliceOfN(limits, 2, 9).Draw(t, "limits") {
			entries = append(entries, backend.Entry{Details: backend.Details{Limit: limit}})
		}
		last := len(entries) - 1
		if holds(entries, last) {
			return
		}
		var rest []backend.Entry
		for _, i := range Blockers(entries, last) {
			rest = append(rest, entries[i])
		}
		if holds(append(rest, entries[last]), len(rest)) {
			t.Fatalf("all but %v can leave, and it is granted", Blockers(entries, last))
		}
	})
}
