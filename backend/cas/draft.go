package cas

import (
	"crypto/rand"
	"encoding/json"
	"slices"
	"time"
)

// A view is a record as it was read or written. It never changes.
type view struct {
	version string
	state   state
	lease   Lease
	wrote   bool // this conn did
}

// A sighting is when this conn first saw a claim's beat.
type sighting struct {
	beat string
	at   time.Time
}

// A draft is a view without what has expired, to which a round's edits are applied.
type draft struct {
	state
	from *view
	now  moment

	changed bool // by an edit
	// unsettled says that the store has something else, such as a claim that has expired. A grant can rest on
	// that only once it is written, or the claim could still be renewed.
	unsettled  bool
	needsFloor bool
	// untilExpiry is how long it takes for the next claim to expire.
	untilExpiry time.Duration
	// epoch is the slot's, if the draft may be the record's latest state.
	epoch int
}

// newDraft is called under conn.mu.
func (c *conn) newDraft(s *slot, v *view, now moment) *draft {
	d := &draft{state: v.state, from: v, now: now, untilExpiry: time.Hour}
	d.Format, d.Nonce, d.Name, d.Claims = format, rand.Text()[:16], []byte(s.name), slices.Clone(d.Claims)
	overdue := now.earliest.add(-c.config.Skew)
	switch {
	case s == c.floor:
	case d.Seq == 0: // The clock is nearly always above the floor, and survives a loss of data.
		d.Seq = max(int64(now.latest), c.floor.known.state.Seq)
	default: // It may be from a backup. The lag keeps the counter below a new record's, should this one be lost.
		d.Seq = max(d.Seq, int64(overdue))
	}
	if isPlain(s.key) {
		d.meetForeigner()
	}
	local, seen := c.machine.Now(), make(map[string]sighting, len(d.Claims))
	d.Claims = slices.DeleteFunc(d.Claims, func(cl claim) bool {
		first, ok := s.seen[cl.ID]
		if !ok || first.beat != cl.Beat {
			first = sighting{cl.Beat, local}
		}
		if seen[cl.ID] = first; cl.Heartbeat != "" {
			return false
		}
		left := min(cl.ttl()-local.Sub(first.at), cl.Expires.sub(overdue))
		if left > 0 {
			d.untilExpiry = min(d.untilExpiry, left)
		}
		d.unsettled = d.unsettled || left <= 0
		return left <= 0
	})
	if s.seen = seen; d.Result != nil && d.Result.Expires <= overdue {
		d.Result = nil
	}
	return d
}

func (d *draft) renew(cl *claim) {
	cl.Beat, cl.Expires, d.changed = d.Nonce, d.now.latest.add(cl.ttl()), true
}

func (d *draft) remove(id string) (found bool) {
	i := d.index(id)
	if i >= 0 {
		d.Claims, d.changed = slices.Delete(d.Claims, i, i+1), true
	}
	return i >= 0
}

// record returns the write that stores the draft.
func (d *draft) record(key string, skew time.Duration) Record {
	r := Record{Key: key, Version: d.from.version}
	if isPlain(key) {
		r.Lease = d.show(skew)
	}
	r.Value, _ = json.Marshal(d.state) // It has only strings and numbers.
	return r
}
