package layout

import (
	"bytes"
	"strconv"
	"time"

	"github.com/anylock/anylock/backend"
)

// A record is a claim's details, less its ID, which each store keeps apart:
//
//	anylock <limit> <version> <TTL in ms> <since in Unix µs> <owner's length> <owner><value>
//
// The first three fields keep their place and meaning in every version.
const (
	magic   = "anylock "
	version = 1
)

// AppendRecord appends the record of d to b.
func AppendRecord(b []byte, d *backend.Details) []byte {
	b = append(b, magic...)
	for _, n := range [...]int64{int64(d.Limit), version, d.TTL.Milliseconds(), d.Since.UnixMicro(), int64(len(d.Owner))} {
		b = append(strconv.AppendInt(b, n, 10), ' ')
	}
	return append(append(b, d.Owner...), d.Value...)
}

// Record returns the record of d.
func Record(d *backend.Details) []byte {
	return AppendRecord(make([]byte, 0, 64+len(d.Owner)+len(d.Value)), d)
}

// Entry returns a claim's ID and record, for a key that is not named by the ID.
func Entry(d *backend.Details) []byte { return AppendRecord([]byte(d.ID+" "), d) }

// ParseEntry undoes Entry. What has no ID in it gets the one given.
func ParseEntry(otherwise string, entry []byte) backend.Details {
	if id, record, _ := bytes.Cut(entry, []byte(" ")); len(id) == 32 && bytes.HasPrefix(record, []byte(magic)) {
		return ParseRecord(string(id), record)
	}
	return ParseRecord(otherwise, nil)
}

// ParseRecord reads the record of the claim with the given ID. One that cannot
// be read counts as exclusive, which is the safe guess.
func ParseRecord(id string, record []byte) backend.Details {
	unreadable := backend.Details{ID: id, Limit: 1}
	rest, ok := bytes.CutPrefix(record, []byte(magic))
	number := func() int64 {
		field, after, found := bytes.Cut(rest, []byte(" "))
		n, err := strconv.ParseInt(string(field), 10, 64)
		rest, ok = after, ok && found && err == nil
		return n
	}

	limit, v := number(), number()
	if !ok || limit < 1 || limit > backend.Unlimited {
		return unreadable
	}
	if v != version {
		return backend.Details{ID: id, Limit: int(limit)}
	}
	ttl, since, owner := number(), number(), number()
	if !ok || owner < 0 || owner > int64(len(rest)) {
		return unreadable
	}
	d := backend.Details{
		ID:    id,
		Limit: int(limit),
		TTL:   time.Duration(ttl) * time.Millisecond,
		Since: time.UnixMicro(since),
		Owner: string(rest[:owner]),
	}
	if value := rest[owner:]; len(value) > 0 {
		d.Value = value
	}
	return d
}
