package redlock

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/redisq"
)

// A sighting is what the servers that answered know of any client's claim.
type sighting struct {
	backend.Entry
	votes, present int
	ticket         int64
	seqs           map[int64]int // the votes with each number; Seq is the commonest
}

func sightings(r *round[redisq.Reply], item int) []*sighting {
	var all []*sighting
	byID := map[string]*sighting{}
	for _, a := range r.answers {
		for _, e := range a.value.Entries(item) {
			s := byID[e.ID]
			if s == nil {
				s = &sighting{Entry: backend.Entry{Details: e.Details}, seqs: map[int64]int{}}
				byID[e.ID], all = s, append(all, s)
			}
			if s.present++; e.Granted {
				s.votes++
				if s.seqs[e.Seq]++; s.seqs[e.Seq] > s.seqs[s.Seq] || s.votes == 1 {
					s.Seq = e.Seq
				}
			} else {
				s.ticket = max(s.ticket, e.Seq)
			}
		}
	}
	return all
}

// undecided says whether the servers yet to answer could change what a claim is.
func undecided(r *round[redisq.Reply], items int) bool {
	open := r.mayBecomeMajority
	for i := range items {
		if slices.ContainsFunc(sightings(r, i), func(s *sighting) bool { return open(s.seqs[s.Seq]) || open(s.votes) || open(s.present) }) {
			return true
		}
	}
	return false
}

func (c *conn) Inspect(ctx context.Context, names []string, report backend.Report[[]backend.Entry]) error {
	r := c.broadcast(c.keys.Inspect(names))
	if err := r.await(ctx, func() bool { return !undecided(r, len(names)) }); err != nil {
		return err
	}
	for i := range names {
		all := slices.DeleteFunc(sightings(r, i), func(s *sighting) bool { return s.present+r.unknown() < r.majority })
		for _, s := range all {
			if s.Granted = s.votes >= r.majority || s.votes == s.present; s.Granted {
				s.ticket = 0
			}
		}
		slices.SortFunc(all, func(a, b *sighting) int {
			return cmp.Or(cmp.Compare(a.ticket, b.ticket), cmp.Compare(a.Seq, b.Seq), strings.Compare(a.ID, b.ID))
		})
		entries := make([]backend.Entry, len(all))
		for j, s := range all {
			entries[j] = s.Entry
		}
		report(i, entries, nil)
	}
	return nil
}

func (c *conn) Names(ctx context.Context, prefix, cursor string) ([]string, string, error) {
	return c.list(ctx, c.keys.Locks(prefix), cursor)
}

// list scans a majority of the servers, which between them have every claim and result. Its
// cursor has each server's own, or "-" for one that is done or left out.
func (c *conn) list(ctx context.Context, l redisq.Listing, cursor string) (names []string, next string, err error) {
	cursors := strings.Split(cursor, ",")
	if cursor != "" {
		i := slices.IndexFunc(cursors, func(s string) bool { return s != "-" })
		if names, cursors[i], err = c.nodes[i].Names(ctx, l, cursors[i]); err != nil {
			return nil, "", err
		}
	} else {
		type page struct {
			names []string
			next  string
		}
		r := ask(ctx, c, func(n *node) (p page, err error) {
			p.names, p.next, err = n.Names(ctx, l, "")
			return p, err
		})
		if err := r.await(ctx, nil); err != nil {
			return nil, "", err
		}
		cursors = make([]string, len(c.nodes))
		for _, a := range r.answers {
			names, cursors[a.node] = append(names, a.value.names...), a.value.next
		}
	}
	for i := range cursors {
		cursors[i] = cmp.Or(cursors[i], "-")
	}
	if next = strings.Join(cursors, ","); strings.Trim(next, "-,") == "" {
		next = ""
	}
	return names, next, nil
}
