package move_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/move"
)

func TestCopyMakesTheNewStoreEqualToTheOld(t *testing.T) {
	play(t, func(s scene) {
		old, during, large := s.open(s.old.url), s.open(s.During), strings.Repeat("x", backend.MaxResult)
		for _, key := range []string{"equal", "forgotten", "replaced", "kept longer"} {
			s.once(during, key, "first", time.Hour)
		}
		s.ok(errors.Join(old.Forget(s.Context(), "forgotten"), old.Forget(s.Context(), "replaced"), old.Forget(s.Context(), "kept longer")))
		s.once(old, "replaced", "second", time.Hour)
		s.once(old, "kept longer", "first", 2*time.Hour)
		s.once(old, "large", large, time.Hour)
		time.Sleep(40 * time.Minute)

		for _, want := range [][3]int{{3, 1, 1}, {0, 4, 0}} {
			p, err := s.copy()
			if s.ok(err); [3]int{p.Copied, p.Equal, p.Removed} != want {
				s.Errorf("got %+v, want %v", p, want)
			}
		}
		after := s.open(s.After)
		for key, want := range map[string]string{"equal": "first", "forgotten": "", "replaced": "second", "large": large} {
			s.recalls(after, key, want)
		}
		time.Sleep(20*time.Minute + time.Second)
		s.recalls(after, "large", "")
		s.recalls(after, "kept longer", "first")
	})
}

func TestCopyCanBeInterruptedAndOutlastsAnOutage(t *testing.T) {
	play(t, func(s scene) {
		const keys = 2000
		old := s.open(s.old.url)
		for i := range keys {
			s.once(old, fmt.Sprint(i), "done", time.Hour)
		}
		ctx, interrupt := context.WithCancel(s.Context())
		first, err := move.Copy(ctx, s.During, move.Flags{}, func(p move.Progress) {
			if p.Copied > 0 {
				interrupt()
			}
		})
		if s.is(err, context.Canceled); first.Copied == keys || s.status().InBoth+len(s.status().Lone) > 0 {
			s.Fatalf("it got to %+v, and left %+v", first, s.status())
		}
		down := false
		_, err = move.Copy(s.Context(), s.During, move.Flags{}, func(p move.Progress) {
			if p.Copied > 0 && !down {
				down = true
				s.new.SetDown(true)
				time.AfterFunc(5*time.Second, func() { s.new.SetDown(false) })
			}
		})
		s.ok(err)
		after := s.open(s.After)
		for i := range keys {
			s.recalls(after, fmt.Sprint(i), "done")
		}
	})
}

func TestCopyWaitsForARunningFunction(t *testing.T) {
	play(t, func(s scene) {
		s.once(s.open(s.old.url), "other", "done", time.Hour)
		s.once(s.open(s.new.url), "k", "stale", time.Hour)
		during := s.open(s.During)
		go during.Once(s.Context(), "k", time.Hour, func(context.Context) ([]byte, error) {
			time.Sleep(time.Minute)
			return []byte("fresh"), nil
		})
		synctest.Wait()
		var waitsFor string
		_, err := move.Copy(s.Context(), s.During, move.Flags{}, func(p move.Progress) { waitsFor += p.WaitsFor })
		if s.ok(err); waitsFor == "" {
			s.Error("it did not say what it waited for")
		}
		s.recalls(s.open(s.After), "k", "fresh")
	})
}

func TestCopyRefusesAFleetThatIsNotReady(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(scene)
		text    string
	}{
		"an old-only holder": {func(s scene) { s.lock(s.open(s.old.url+"?owner=laggard"), "x") }, `"laggard" has a claim on "x"`},
		"an old-only waiter": {func(s scene) {
			s.lock(s.open(s.During), "x")
			go s.open(s.old.url).Lock(s.Context(), "x")
		}, "old store alone"},
		"an old-only Once": {func(s scene) {
			go s.open(s.old.url).Once(s.Context(), "running", time.Hour, func(ctx context.Context) ([]byte, error) {
				<-ctx.Done()
				return nil, ctx.Err()
			})
		}, `"running"`},
		"another base":        {func(s scene) { s.lock(s.open(s.During+"0"), "x") }, "this token_base"},
		"another application": {func(s scene) { s.lock(s.open(s.new.url), "x") }, "new store alone"},
		"the switch":          {func(s scene) { s.token(s.open(s.After)) }, `an "after" client has started`},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(s scene) {
				s.once(s.open(s.old.url), "k", "done", time.Hour)
				c.prepare(s)
				synctest.Wait()
				_, err := s.copy()
				s.is(err, move.ErrUnsafe, c.text)
				s.recalls(s.open(s.After), "k", "")
			})
		})
	}
}

func TestCopyRemovesMostOfAStoreOnlyByForce(t *testing.T) {
	for _, extras := range []int{2, 5000} {
		play(t, func(s scene) {
			s.once(s.open(s.old.url), "k", "done", time.Hour)
			next := s.open(s.new.url)
			for i := range extras {
				s.once(next, fmt.Sprint(i), "the only copy", time.Hour)
			}
			p, err := s.copy()
			if s.is(err, move.ErrUnsafe, fmt.Sprint(extras, " records"), "--force"); p.Removed > 0 {
				s.Errorf("it got to %+v", p)
			}
			p, err = move.Copy(s.Context(), s.During, move.Flags{Force: true}, func(move.Progress) {})
			if s.ok(err); p.Removed != extras {
				s.Errorf("it got to %+v", p)
			}
			s.recalls(next, "1", "")
			s.recalls(next, "k", "done")
		})
	}
}

func TestTheToolsRefuseABaseThatTheFleetDoesNotHave(t *testing.T) {
	play(t, func(s scene) {
		refuses := func(during, text string) {
			s.Helper()
			s.During = during
			_, err := s.copy()
			if s.is(err, anylock.ErrInvalid, text); !strings.Contains(fmt.Sprint(s.status().Warnings), text) {
				s.Errorf("status gave %+v", s.status())
			}
		}
		planned, back := s.During, s.plan(s.new.url, s.old.url).During
		s.token(s.open(s.old.url))
		refuses(s.new.url+"?token_base=0&from="+s.old.url, "tokens have reached")

		after := s.open(s.After)
		s.once(after, "k", "done", time.Hour)
		refuses(planned+"0", "already switched")
		s.recalls(after, "k", "done")

		refuses(back, "the old URL needs that too")
		_, err := move.Plan(s.Context(), s.new.url, s.old.url, move.Flags{})
		s.is(err, anylock.ErrInvalid, "the old URL needs that too")
		_, err = move.Plan(s.Context(), s.new.url, s.old.url, move.Flags{Force: true})
		s.ok(err)
	})
}

func TestStatusAfterTheSwitch(t *testing.T) {
	play(t, func(s scene) {
		s.token(s.open(s.After))
		if s.lock(s.open(s.old.url), "x"); !strings.Contains(fmt.Sprint(s.status().Warnings), "stop it at once") {
			s.Errorf("with an old-only holder it gave %+v", s.status())
		}
		s.old.SetDown(true)
		r, err := move.Status(s.Context(), s.During, move.Flags{})
		if s.is(err, anylock.ErrUnavailable, "the old store"); r.Phase != move.Switched {
			s.Errorf("with the old store down it gave %+v", r)
		}
	})
}

func TestCopyStopsAtASwitchThatComesMeanwhile(t *testing.T) {
	play(t, func(s scene) {
		s.once(s.open(s.old.url), "k", "old", time.Hour)
		after := s.open(s.After)
		_, err := move.Copy(s.Context(), s.During, move.Flags{}, func(move.Progress) { s.once(after, "k", "new", time.Hour) })
		s.is(err, move.ErrUnsafe)
		s.recalls(after, "k", "new")
	})
}

func TestADriverWithNoOptionalInterfaceMovesItsLocks(t *testing.T) {
	play(t, func(s scene) {
		s.URLs = s.plan(s.old.plainURL(), s.new.plainURL())
		during := s.open(s.During)
		s.once(during, "k", "done", time.Hour)
		_, err := s.copy()
		if s.is(err, errors.ErrUnsupported); len(s.Warnings) != 2 {
			s.Errorf("the warnings are %q", s.Warnings)
		}
		for _, c := range []*anylock.Client{during, s.open(s.old.plainURL()), s.open(s.After)} {
			s.recalls(c, "k", "done")
			s.is(c.Forget(s.Context(), "k"), errors.ErrUnsupported)
			err = nil
			for _, err = range c.Results(s.Context(), "") {
			}
			s.is(err, errors.ErrUnsupported)
		}
	})
}

func TestPlan(t *testing.T) {
	play(t, func(s scene) {
		if s.plan(s.After, newStore().url); s.status().Phase != move.BeforeSwitch {
			s.Error("planning the next move made this one switch")
		}
		for old := s.open(s.old.url); s.token(old) < 100<<8; {
		}
		if again := s.plan(s.old.url, s.After); again.During != s.During || again.After != s.After {
			s.Errorf("the plan %+v became %+v", s.URLs, again)
		}
		if warnings := s.plan(s.old.url+"?ttl=2m&timeout=9", s.new.url+"?timeout=5").Warnings; len(warnings) != 1 || !strings.Contains(warnings[0], "ttl") {
			s.Errorf("the warnings of a dropped ttl are %q", warnings)
		}
		s.once(s.open(s.After), "k", "done", time.Hour)
		back := s.plan(s.After, s.old.url)
		s.token(s.open(back.After))
		if s.URLs = s.plan(back.After, s.new.url); s.status().Phase != move.BeforeSwitch || len(s.Warnings) != 1 {
			s.Errorf("the third move is %+v, with the warnings %q", s.status(), s.Warnings)
		}
		for text, urls := range map[string][2]string{
			"already switched": {s.old.url, s.new.url},
			"inside the other": {s.old.url, s.old.url + "?namespace=anylock/v2"},
			"the same":         {s.old.url, s.old.plainURL()},
			"overflow":         {fmt.Sprint(s.old.url, "?token_base=", int64(backend.MaxSeq-1<<46)), s.new.url},
			"finish one move":  {s.During, newStore().url},
			"the new URL: the": {s.old.url, "nonsense"},
		} {
			_, err := move.Plan(s.Context(), urls[0], urls[1], move.Flags{})
			s.is(err, anylock.ErrInvalid, text)
		}
	})
}
