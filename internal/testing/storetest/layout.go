package storetest

import (
	"context"
	"database/sql"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
)

// FixtureName is the lock in every driver's fixture. It has an exclusive holder and a
// shared waiter. The Once key "k" has the result "done".
const FixtureName = "jobs/é 1"

// FixtureClaim returns the fixture's claim whose ID is made of one digit.
func FixtureClaim(name, digit string, limit int) backend.Claim {
	return backend.Claim{Name: name, Holds: 1, Details: backend.Details{ID: strings.Repeat(digit, 32), Limit: limit,
		TTL: time.Minute, Since: time.UnixMicro(1700000000000000), Owner: "host:1", Value: []byte("v")}}
}

// variable marks what differs from run to run, around an example of it.
var variable = regexp.MustCompile(`«([^»]*)»`)

// Layout pins a stored format by the driver's testdata/layout-1.txt, whose lines are
// records of quoted fields. The driver must write just those, and read them when load has
// written them. Both use the namespace "anylock". A fixture is never changed: a new
// format gets a new one.
func Layout(t *testing.T, url string, dump func() [][]string, load func(fields []string)) {
	text, err := os.ReadFile("../testdata/layout-1.txt")
	Must(t, err)
	fixture := strings.Split(strings.TrimSpace(string(text)), "\n")

	conn := writeFixture(t, url)
	var lines []string
	for _, record := range dump() {
		for i := range record {
			record[i] = strconv.Quote(record[i])
		}
		lines = append(lines, strings.Join(record, "\t"))
	}
	slices.Sort(lines)
	left := slices.Clone(lines)
	for _, want := range fixture {
		pattern := regexp.MustCompile("^" + variable.ReplaceAllLiteralString(regexp.QuoteMeta(want), `[0-9a-z_]+`) + "$")
		if i := slices.IndexFunc(left, pattern.MatchString); i >= 0 {
			left = slices.Delete(left, i, i+1)
		} else {
			t.Errorf("not written: %s", want)
		}
	}
	if len(left) > 0 || t.Failed() {
		t.Fatalf("the store has:\n%s", strings.Join(lines, "\n"))
	}
	Must(t, conn.(backend.Auditor).Purge(Within(t)))
	Must(t, conn.Close(Within(t)))

	for _, line := range fixture {
		fields := strings.Split(variable.ReplaceAllString(line, "$1"), "\t")
		for i := range fields {
			fields[i], err = strconv.Unquote(fields[i])
			Must(t, err)
		}
		load(fields)
	}
	ReadFixture(t, Open(t, url))
}

// KitLayout is Layout for a driver on package cas, whose fixture has a key and a value on each line.
func KitLayout(t *testing.T, url string, get func(key string) string, put func(key, value string)) {
	text, err := os.ReadFile("../../backend/cas/testdata/layout-1.txt")
	Must(t, err)
	records := func(yield func(key, value string) bool) {
		for line := range strings.Lines(string(text)) {
			if key, value, _ := strings.Cut(strings.TrimSpace(line), "\t"); !yield(key, value) {
				return
			}
		}
	}
	Must(t, writeFixture(t, url).Close(Within(t)))
	for key, want := range records {
		if got := get(key); !regexp.MustCompile("^" + variable.ReplaceAllLiteralString(regexp.QuoteMeta(want), `\w+`) + "$").MatchString(got) {
			t.Errorf("%s has\n%s, want\n%s", key, got, want)
		}
	}
	purge := func() { Must(t, Connect(t, Backend(t, url), "anylock").(backend.Auditor).Purge(Within(t))) }
	purge()
	for key, value := range records {
		put(key, variable.ReplaceAllString(value, "$1"))
	}
	c := Open(t, url)
	ReadFixture(t, c)
	Must(t, c.Close())
	purge()
}

func writeFixture(t *testing.T, url string) backend.Conn {
	conn, err := Backend(t, url).Connect(backend.Settings{Namespace: "anylock", TTL: time.Minute, Timeout: 20 * time.Second})
	Must(t, err)
	ctx := Within(t)
	acquire := func(cl backend.Claim) backend.Claim {
		var failure error
		Must(t, conn.Acquire(ctx, []backend.Claim{cl}, func(_ int, s backend.Standing, err error) { cl.Seq, cl.Ref, failure = s.Seq, s.Ref, err }))
		Must(t, failure)
		return cl
	}
	acquire(FixtureClaim(FixtureName, "a", 1))
	acquire(FixtureClaim(FixtureName, "b", backend.Unlimited))
	once := acquire(FixtureClaim("\x00ok", "c", 1))
	_, err = conn.Remember(ctx, once, []byte("done"), time.Hour)
	Must(t, err)
	Must(t, conn.Release(ctx, []backend.Claim{once}, func(int, bool, error) {}))
	return conn
}

// ReadFixture checks that a client finds the fixture whole, and is excluded by it.
func ReadFixture(t *testing.T, c *anylock.Client) {
	t.Helper()
	ctx, want := Within(t), FixtureClaim(FixtureName, "a", 1)
	s := Queue(t, c, FixtureName, 1)
	h, w := s.Holders[0], s.Waiters[0]
	if h.ID != want.ID || h.Mode != anylock.ModeExclusive || h.Owner != want.Owner || string(h.Value) != "v" ||
		h.TTL != want.TTL || !h.Since.Equal(want.Since) || h.Token <= 0 || w.Mode != anylock.ModeShared {
		t.Errorf("the fixture reads as %+v", s)
	}
	Busy(t, c, FixtureName)
	result, ran, err := c.Once(ctx, "k", time.Hour, func(context.Context) ([]byte, error) { return nil, nil })
	if string(result) != "done" || ran || err != nil {
		t.Errorf("Once gave %q, %t, %v", result, ran, err)
	}
	Must(t, c.ForceUnlock(ctx, FixtureName, w.ID))
	Must(t, c.ForceUnlock(ctx, FixtureName, h.ID))
	if token := Lock(t, c, FixtureName).Token(); token <= h.Token {
		t.Errorf("token %d came after %d", token, h.Token)
	}
}

// Rows dumps the given columns of tables for Layout, each row after its table's name.
func Rows(t *testing.T, db *sql.DB, columns map[string]string) (records [][]string) {
	for table, list := range columns {
		rows, err := db.Query("SELECT " + list + " FROM " + table)
		Must(t, err)
		names, _ := rows.Columns()
		for rows.Next() {
			record, fields := make([]string, len(names)), make([]any, len(names))
			for i := range fields {
				fields[i] = &record[i]
			}
			Must(t, rows.Scan(fields...))
			records = append(records, append([]string{table}, record...))
		}
		Must(t, rows.Err())
	}
	return records
}
