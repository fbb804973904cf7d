package move

import (
	"cmp"
	"context"
	"errors"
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
	// OtherClient is another library. On Redis it may also be a key that is no lock at all.
	OtherClient Client = "other"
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
	// Warnings say what is wrong with the URL or the fleet.
	Warnings []string `json:"warnings,omitempty"`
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

// Status looks at both stores. It is not a snapshot. With an error it still gives the Phase if the new store has answered.
func Status(ctx context.Context, url string, flags Flags) (Report, error) {
	t, err := newTool(url, flags)
	if err != nil {
		return Report{}, err
	}
	defer t.close()
	var phase Phase
	err = t.attempt(ctx, func(ctx context.Context) (err error) {
		if phase, err = t.phase(ctx); err != nil {
			return err
		}
		return t.Ping(ctx)
	})
	var r Report
	if err == nil {
		r, err = t.status(ctx)
	}
	switch {
	case err != nil:
		return Report{Phase: phase}, err
	case r.Phase == BeforeSwitch:
		// An account that may only look cannot make this check, and gets the rest.
		if err := t.checkBases(ctx); errors.Is(err, backend.ErrInvalid) {
			r.Warnings = append(r.Warnings, err.Error())
		}
	case slices.ContainsFunc(r.Lone, func(l Lone) bool { return l.Client == OldOnlyClient }):
		r.Warnings = append(r.Warnings, `an old-only client is left, and "after" clients do not exclude it; stop it at once`)
	}
	return r, nil
}

func (t *tool) phase(ctx context.Context) (Phase, error) {
	switch switched, err := t.record.seen(ctx); {
	case err != nil:
		return "", err
	case switched:
		return Switched, nil
	}
	return BeforeSwitch, nil
}

func (t *tool) status(ctx context.Context) (Report, error) {
	r, seen := Report{Old: t.old, New: t.new, Lone: []Lone{}}, map[string]bool{}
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
	err := t.persist(ctx, func(ctx context.Context) (err error) {
		r.Phase, err = t.phase(ctx)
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
				if !ownID.MatchString(e.ID) {
					lone.Client = OtherClient
				} else if strings.HasSuffix(e.ID, mark) {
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
