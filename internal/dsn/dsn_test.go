package dsn

import (
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/anylock/anylock/backend"
)

func init() { backend.Register("db", backend.Driver{Port: 99, Params: []string{"token"}}) }

func TestURLsAsPeopleWriteThem(t *testing.T) {
	secret := filepath.Join(t.TempDir(), "secret")
	os.WriteFile(secret, []byte("\ufeffp w\r\n\n"), 0o600)
	for raw, want := range map[string]backend.URL{
		" \"DB://host/\"\r\n":             {Hosts: []string{"host:99"}},
		"'db://a:1, b,[::1],[::1]:2/x/'":  {Hosts: []string{"a:1", "b:99", "[::1]:99", "[::1]:2"}, Path: "/x"},
		"db://u%40:p%3A%2F%25%23%3F%26@h": {Hosts: []string{"h:99"}, User: "u@", Password: "p:/%#?&"},
		"db://u:p@s/s#@tcp(h:1)/d":        {Hosts: []string{"h:1"}, User: "u", Password: "p@s/s#", Path: "/d"},
		"db://u:p@a,db://u:p@b":           {Hosts: []string{"a:99", "b:99"}, User: "u", Password: "p"},
		"db://h?token=a+b=":               {Hosts: []string{"h:99"}, Params: map[string]string{"token": "a+b="}},
		"db://h?password_file=" + secret:  {Hosts: []string{"h:99"}, Password: "p w"},
	} {
		if want.Scheme = "db"; want.Params == nil {
			want.Params = map[string]string{}
		}
		got, err := Parse(raw, &Options{})
		if got.URL.Credentials = nil; err != nil || !reflect.DeepEqual(got.URL, want) {
			t.Errorf("Parse(%q) gave %+v, %v", raw, got.URL, err)
		}
	}
}

func TestCommonParameters(t *testing.T) {
	got := Options{Settings: backend.Settings{Namespace: "default"}}
	_, err := Parse("db://h?namespace=&ttl=1.5&timeout=200ms&owner=a%20b&connect=lazy", &got)
	if want := (Options{Settings: backend.Settings{TTL: 1500 * time.Millisecond, Timeout: 200 * time.Millisecond}, Owner: "a b", Lazy: true}); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"", "@", "?x", "?x=1&y", "%zz", "/#", ":1,", "[", "tcp(", "?ttl=", "\x00"} {
		f.Add(seed, seed)
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		if strings.Contains(before+after, "tls_") || strings.Contains(before+after, "password_file") {
			t.Skip("it would read files")
		}
		Parse(before+"://"+after, &Options{})

		const marker = "hunter2"
		password := before + marker + after
		if _, err := Parse("db://user:"+password+"@host", &Options{}); err != nil && strings.Contains(err.Error(), marker) {
			t.Errorf("the error shows the password %q: %v", password, err)
		}
		if got, err := Parse("db://"+url.UserPassword("user", password).String()+"@host", &Options{}); len(password) < 1000 && got.URL.Password != password {
			t.Errorf("the escaped password %q was read as %q: %v", password, got.URL.Password, err)
		}
	})
}
