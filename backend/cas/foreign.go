package cas

import (
	"fmt"
	"slices"
	"time"

	"github.com/anylock/anylock/backend"
)

// meetForeigner puts another library's holder at the front of the queue, for as long as the Lease names it.
func (d *draft) meetForeigner() {
	lease, stored := d.from.lease, claim{}
	if len(d.Claims) > 0 && d.Claims[0].Foreign {
		stored, d.Claims = d.Claims[0], d.Claims[1:]
	}
	if lease.Holder == "" || lease.Holder == d.Shown {
		d.unsettled = lease.Holder == "" && len(d.Claims) > 0 // The other library would find the lock free.
		return
	}
	foreigner := claim{ID: "foreign-" + digest(lease.Holder)[:24], Limit: 1, TTL: max(lease.TTL.Milliseconds(), 1), Foreign: true,
		Beat: fmt.Sprint(lease.Renewed.UnixMicro()), Owner: []byte(lease.Holder[:min(len(lease.Holder), backend.MaxOwner)])}
	// Renewed is by a clock that nothing is known of, so the expiry counts from when one of us saw it. That is
	// stored if the holder looks dead, for a later process that tries once.
	if foreigner.Expires = d.now.latest.add(foreigner.ttl()); stored.ID == foreigner.ID && stored.Beat == foreigner.Beat {
		foreigner.Expires = stored.Expires
	} else {
		d.unsettled = instant(lease.Renewed.UnixMicro()).add(lease.TTL) < d.now.earliest
	}
	d.Claims = slices.Insert(d.Claims, 0, foreigner)
}

// show returns the Lease that goes with the draft, and sets Shown.
func (d *draft) show(skew time.Duration) Lease {
	if d.Shown = ""; len(d.Claims) == 0 {
		return Lease{}
	} else if d.Claims[0].Foreign {
		return d.from.lease
	}
	d.Shown = "anylock-" + d.Claims[0].ID
	lease := Lease{Holder: d.Shown, Renewed: time.UnixMicro(int64(d.now.latest))}
	for i := range d.Claims {
		// The margin is for a library that reads Renewed in whole seconds, as several clocks have set it.
		lease.TTL = max(lease.TTL, d.Claims[i].ttl()+skew+time.Second)
	}
	return lease
}
