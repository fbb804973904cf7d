package layout

import (
	"bytes"
	"flag"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/anylock/anylock/backend"
)

func TestMain(m *testing.M) {
	flag.Set("rapid.seed", "1") // the command line can give another
	flag.Set("rapid.checks", "2000")
	m.Run()
}

// A key that gives its name back is no other name's.
func TestNoTwoNamesShareAKey(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := string(rapid.SliceOfN(rapid.OneOf(rapid.Byte(), rapid.SampledFrom([]byte("=3Dr/:{}."))), 1, 12).Draw(t, "name"))
		for alphabet, reserved := range map[Alphabet]string{Plain: "/.{}%* ", Redis: "{}*?[\\ "} {
			key := alphabet.Escape(name)
			if back, ok := alphabet.Unescape(key); !ok || back != name {
				t.Fatalf("%q has the key %q, which gives %q", name, key, back)
			}
			if strings.ContainsAny(key, reserved) || strings.Contains(key, Results) || !strings.HasPrefix(key, alphabet.Escape(name[:len(name)/2])) {
				t.Fatalf("%q has the key %q", name, key)
			}
		}
	})
}

func TestALaterVersionKeepsItsLimit(t *testing.T) {
	for record, limit := range map[string]int{"anylock 3 2 whatever": 3, "anylock 3 1 cut": 1, "anylock 0 1 ": 1, "": 1} {
		if got := ParseRecord("id", []byte(record)); got.Limit != limit || got.ID != "id" {
			t.Errorf("%q reads as %+v", record, got)
		}
	}
}

func TestABucketIsNeverDueEarly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		keep := time.Duration(rapid.Int64Range(1e8, int64(366*24*time.Hour)).Draw(t, "keep"))
		expires := time.Unix(1700000000, rapid.Int64Range(0, 1e15).Draw(t, "expires"))
		_, stored, _ := parseResult(Result(nil, expires))
		if late := untilDue(Bucket(expires, keep), stored); stored.Before(expires) || late < 0 || late > keep/16+2*time.Second {
			t.Fatalf("the bucket is due %v after the result", late)
		}
	})
}

func FuzzRecord(f *testing.F) {
	f.Add([]byte("anylock 1 1 60000 1700000000000000 6 host:1v"), "owner 1 2")
	f.Add([]byte("anylock 1 1 1 1 99 x"), "")
	f.Fuzz(func(t *testing.T, data []byte, owner string) {
		if d := ParseRecord("id", data); d.Limit < 1 || d.ID != "id" {
			t.Errorf("%q reads as %+v", data, d)
		}
		parseResult(data)

		want := backend.Details{ID: "id", Limit: 2, TTL: time.Second, Since: time.UnixMicro(1), Owner: owner, Value: append([]byte("v"), data...)}
		if got := ParseRecord("id", Record(&want)); !reflect.DeepEqual(got, want) {
			t.Errorf("%+v reads back as %+v", want, got)
		}
		if got, _, err := parseResult(Result(data, want.Since)); err != nil || !bytes.Equal(got, data) {
			t.Errorf("%q reads back as %q, %v", data, got, err)
		}
	})
}
