package move

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/layout"
)

// A Phase says whose tokens count.
type Phase string

// The phases.
const (
	// BeforeSwitch lasts until the first "after" client takes a lock. The move can still be rolled back.
	BeforeSwitch Phase = "during"
	Switched     Phase = "switched"
)

// A Client is the kind of client that has made a claim.
type Client string

// The kinds of client.
const (
	OldOnlyClient Client = "old-only"
	DuringClient  Client = "during"
	AfterClient   Client = "after"
)

// A Report is the state of a move.
type Report struct {
	Phase Phase `json:"phase"`
	Old   Store `json:"old"`
	New   Store `json:"new"`
	// InBoth is the number of holders that have their lock in both stores.
	InBoth int `json:"holders_in_both"`
	// Lone are the holders that have it in only one, and the waiters of old-only clients.
	Lone []Lone `json:"in_one_store"`
}

// A Lone is a claim that is in only one store. That of a "during" client is on its way in or out.
type Lone struct {
	Name string `json:"name"`
	// Once says that Name is a key of Once's.
	Once   bool   `json:"once,omitempty"`
	Store  string `json:"store"` // "old" or "new"
	Client Client `json:"client"`
	Holds  bool   `json:"holds"`
	ID     string `json:"id"`
	Owner  string `json:"owner"`
}

// Status looks at both stores. It is not a snapshot.
func Status(ctx context.Context, url string, namespace *string) (Report, error) {
	t, err := openTool(ctx, url, namespace)
	if err != nil {
		return Report{}, err
	}
	defer t.close()
	return t.status(ctx)
}

func (t *tool) status(ctx context.Context) (Report, error) {
	r, seen := Report{Phase: BeforeSwitch, Old: t.old, New: t.new, Lone: []Lone{}}, map[string]bool{}
	for s, store := range t.stores {
		for names, err := range t.batches(ctx, side(s), store.Names, "") {
			names = slices.DeleteFunc(names, func(key string) bool {
				_, _, users := layout.UserName(key)
				skip := !users || seen[key]
				seen[key] = true
				return skip
			})
			if err == nil && len(names) > 0 {
				err = t.persist(ctx, func(ctx context.Context) error { return t.survey(ctx, names, &r) })
			}
			if err != nil {
				return Report{}, err
			}
		}
	}
	slices.SortStableFunc(r.Lone, func(a, b Lone) int { return cmp.Compare(a.Name, b.Name) })
	err := t.persist(ctx, func(ctx context.Context) error {
		switched, err := t.record.seen(ctx)
		if switched {
			r.Phase = Switched
		}
		return err
	})
	return r, err
}

func (t *tool) survey(ctx context.Context, names []string, r *Report) error {
	queues, err := readBoth(ctx, t.during, names, func(s side) method[string, []backend.Entry] { return t.stores[s].Inspect })
	if err != nil {
		return err
	}
	mark := Mark(t.config.Base)
	for i, key := range names {
		name, once, _ := layout.UserName(key)
		var holders [2]map[string]bool
		for s := range holders {
			holders[s] = map[string]bool{}
			for _, e := range queues[s][i] {
				holders[s][e.ID] = e.Granted
			}
		}
		for s, client := range [2]Client{OldOnlyClient, AfterClient} {
			for _, e := range queues[s][i] {
				lone := Lone{Name: name, Once: once, Store: sideNames[s], Client: client, Holds: e.Granted, ID: e.ID, Owner: e.Owner}
				if strings.HasSuffix(e.ID, mark) {
					lone.Client = DuringClient
				}
				if inBoth := holders[oldSide][e.ID] && holders[newSide][e.ID]; inBoth && lone.Client == DuringClient {
					r.InBoth += s // It is met twice.
				} else if e.Granted || lone.Client == OldOnlyClient {
					r.Lone = append(r.Lone, lone)
				}
			}
		}
	}
	return nil
}
