package secret

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAFileThatIsBeingReplacedKeepsItsLastValue(t *testing.T) {
	path := filepath.Join(t.TempDir(), "secret")
	os.WriteFile(path, []byte("first"), 0o600)
	latest, err := Follow(func() (string, error) { return ReadText(path) }, path)
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		change func() error
		want   string
	}{
		{func() error { return os.Truncate(path, 0) }, "first"},
		{func() error { return os.WriteFile(path, []byte("second\n\n"), 0o600) }, "second"},
		{func() error { return os.Remove(path) }, "second"},
	} {
		if err := step.change(); err != nil || latest() != step.want {
			t.Errorf("got %q and %v, want %q", latest(), err, step.want)
		}
	}
}

func TestPastAndPresentSecretsAreHidden(t *testing.T) {
	var k Keeper
	k.Add("fix")
	k.Rotate("fixed-old ")
	k.Rotate("new")
	if err := k.Explain(k.Redact(errors.New("fix, fixed-old , new"))); err.Error() != "***, ***, ***" {
		t.Errorf("got %q", err)
	}
	if k.Rotate(" newer"); !strings.Contains(k.Explain(io.EOF).Error(), "spaces") {
		t.Error("the space is not mentioned")
	}
}

func TestAGuardedFunctionNeitherHangsNorCrashesItsCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		get := Guard(t.Context(), time.Hour, func(context.Context) (string, string, error) {
			calls.Add(1)
			time.Sleep(time.Minute)
			panic("no token")
		})
		for range 3 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			if _, _, err := get(ctx); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("got %v", err)
			}
			cancel()
		}
		if _, _, err := get(t.Context()); err == nil || !strings.Contains(err.Error(), "no token") || calls.Load() != 1 {
			t.Errorf("got %v after %d calls", err, calls.Load())
		}
	})
}

func TestAGuardedCallThatStallsDoesNotBlockTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stalled atomic.Bool
		get := Guard(t.Context(), time.Second, func(ctx context.Context) (string, string, error) {
			if !stalled.Swap(true) {
				<-ctx.Done()
			}
			return "", "token", ctx.Err()
		})
		if _, _, err := get(t.Context()); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		if _, password, err := get(t.Context()); password != "token" || err != nil {
			t.Errorf("got %q and %v", password, err)
		}
	})
}

func TestACacheAsksAgainWhenItIsOldOrRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		c := Cache{Timeout: time.Second, Source: func(context.Context) (string, string, error) { return "", strconv.Itoa(int(calls.Add(1))), nil }}
		var tried string
		use := func(refusals int) {
			c.Do(t.Context(), func(l Login) error {
				tried += l.Password
				if refusals--; refusals >= 0 {
					return io.EOF
				}
				return nil
			}, func(error) bool { return true })
		}
		use(0)
		use(0)
		time.Sleep(2 * maxAge)
		use(0)
		if use(5); tried != "11223" {
			t.Errorf("the passwords were %s", tried)
		}
	})
}
