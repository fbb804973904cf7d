package move_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/election"
	"github.com/anylock/anylock/internal/move"
	"github.com/anylock/anylock/memory"
)

func TestTokensRiseThroughTheSwitch(t *testing.T) {
	play(t, func(s scene) {
		old, during, idle, after := s.open(s.old.url), s.open(s.During), s.open(s.During), s.open(s.After)
		var last int64
		for i, c := range []*anylock.Client{old, during, old, during, after, during, after, idle} {
			token := s.token(c)
			if token <= last {
				s.Fatalf("token %d of step %d came after %d", token, i, last)
			}
			last = token
		}
	})
}

func TestATryThatTheNewStoreRefusesLeavesNothingInTheOld(t *testing.T) {
	play(t, func(s scene) {
		s.lock(s.open(s.After), "x")
		s.busy(s.open(s.During), "x")
		s.lock(s.open(s.old.url), "x")
	})
}

func TestTheFirstClaimIsRenewedWhileTheSecondWaits(t *testing.T) {
	play(t, func(s scene) {
		s.old.minTTL = 10 * ttl
		after, during := s.open(s.After), s.open(s.During)
		held, granted := s.lock(after, "x"), make(chan *anylock.Lease)
		go func() {
			lease, _ := during.Lock(s.Context(), "x")
			granted <- lease
		}()
		synctest.Wait()
		waiter := s.status().Lone[0]
		time.Sleep(30 * ttl)
		s.busy(s.open(s.old.url), "x")
		s.ok(after.Unlock(s.Context(), held))
		lease := <-granted
		status, err := after.Inspect(s.Context(), "x")
		if s.ok(err); status.Holders[0].ID != waiter.ID || lease.TTL() != ttl {
			s.Errorf("the claim %s became %s, with a TTL of %v", waiter.ID, status.Holders[0].ID, lease.TTL())
		}
	})
}

func TestTheLeaseIsLostIfEitherClaimIs(t *testing.T) {
	for i := range 4 {
		play(t, func(s scene) {
			broken, other := []*store{s.old, s.new}[i%2], []*store{s.new, s.old}[i%2]
			other.minTTL = 10 * ttl
			lease, start := s.lock(s.open(s.During), "x"), time.Now()
			if i < 2 {
				broken.Lose("x")
			} else {
				broken.SetDown(true)
			}
			<-lease.Context().Done()
			if s.is(lease.Err(), anylock.ErrLost); time.Since(start) > ttl*9/10 {
				s.Errorf("the holder was told after %v", time.Since(start))
			}
			time.Sleep(ttl / 5) // The other claim goes even while this store is down.
			s.lock(s.open(other.url), "x")
		})
	}
}

func TestAClaimIsRemovedAfterARefusalThatFollowedItsGrant(t *testing.T) {
	play(t, func(s scene) {
		during := s.open(s.During)
		s.new.denies.Store(true)
		_, err := during.Lock(s.Context(), "x")
		s.is(err, anylock.ErrDenied)
		synctest.Wait() // for the release to be refused
		s.new.denies.Store(false)
		time.Sleep(ttl / 5)
		s.lock(s.open(s.After), "x")
	})
}

func TestOnlyAnAcquireSwitches(t *testing.T) {
	play(t, func(s scene) {
		during, after := s.open(s.During), s.open(s.After)
		e := election.New(during, "leader")
		term, err := e.Campaign(s.Context(), []byte("one"))
		s.ok(errors.Join(err, term.Proclaim(s.Context(), []byte("two"))))
		s.recalls(after, "k", "")
		for _, err := range after.List(s.Context(), "") {
			s.ok(err)
		}
		before, err := e.Leader(s.Context())
		if s.ok(err); s.status().Phase != move.BeforeSwitch || before.Token != term.Token() || string(before.Value) != "two" {
			s.Errorf("before the switch: %+v, %+v", s.status(), before)
		}
		s.token(after)
		now, err := e.Leader(s.Context())
		if s.ok(err); s.status().Phase != move.Switched || now.Token <= term.Token() || string(now.Value) != "two" || term.Context().Err() != nil {
			s.Errorf("after the switch: %+v, %+v", s.status(), now)
		}
	})
}

func TestForceUnlockRemovesBothClaims(t *testing.T) {
	play(t, func(s scene) {
		during := s.open(s.During)
		s.lock(during, "x")
		status, err := during.Inspect(s.Context(), "x")
		s.ok(errors.Join(err, during.ForceUnlock(s.Context(), "x", status.Holders[0].ID)))
		s.lock(s.open(s.During), "x")
	})
}

func TestALostSwitchRecordIsWrittenAgain(t *testing.T) {
	play(t, func(s scene) {
		token := s.token(s.open(s.After))
		c, err := s.new.Connect(backend.Settings{Namespace: "anylock"})
		s.ok(errors.Join(err, c.(backend.Auditor).Purge(s.Context())))
		time.Sleep(ttl + time.Second)
		if next := s.token(s.open(s.During)); next < token>>1 {
			s.Errorf("token %d came after %d", next, token)
		}
	})
}

func TestAFleetThatStartsAtOnceIsServed(t *testing.T) {
	play(t, func(s scene) {
		errs := make(chan error)
		for i := range 50 {
			c := s.open(s.After)
			go func() {
				_, err := c.TryLock(s.Context(), fmt.Sprint(i))
				errs <- err
			}()
		}
		for range 50 {
			s.ok(<-errs)
		}
	})
}

func TestABaseThatIsTooLowOrTooHighIsRefused(t *testing.T) {
	play(t, func(s scene) {
		for old := s.open(s.old.url); s.token(old) < 100<<8; {
		}
		for base, text := range map[int64]string{10: "have reached", backend.MaxSeq - 1: "overflow"} {
			_, err := s.open(fmt.Sprint(s.new.url, "?from=", s.old.url, "&token_base=", base)).Lock(s.Context(), "x")
			s.is(err, anylock.ErrInvalid, text)
			synctest.Wait() // Its claims are removed in the background.
		}
		s.token(s.open(s.During))
	})
}

func TestAResultSurvivesALostAnswerOfEitherStore(t *testing.T) {
	play(t, func(s scene) {
		during := s.open(s.During)
		for key, store := range map[string]*store{"old": s.old, "new": s.new} {
			store.loseAnswer.Store(true)
			s.once(during, key, "done", time.Hour)
			s.recalls(s.open(s.old.url), key, "done")
			s.recalls(s.open(s.After), key, "done")
		}
	})
}

func TestOnlyTheStoreWhoseTokensCountIsRead(t *testing.T) {
	play(t, func(s scene) {
		during, idle := s.open(s.During), s.open(s.During)
		s.once(idle, "forgotten", "first", time.Hour)
		s.old.readOnly.Store(true) // as if the client crashed between the two writes
		ctx, cancel := context.WithTimeout(s.Context(), time.Second)
		defer cancel()
		_, _, err := during.Once(ctx, "k", time.Hour, func(context.Context) ([]byte, error) { return []byte("half"), nil })
		s.is(err, anylock.ErrUnrecorded, "the old store")
		s.old.readOnly.Store(false)
		s.recalls(during, "k", "")
		s.once(during, "k", "whole", time.Hour)

		after := s.open(s.After)
		s.ok(after.Forget(s.Context(), "forgotten"))
		s.recalls(after, "k", "whole")
		s.recalls(idle, "forgotten", "")
	})
}

func TestNamespaces(t *testing.T) {
	play(t, func(s scene) {
		urls := s.plan(s.old.url+"?namespace=a", s.old.url+"?namespace=b")
		s.lock(s.open(urls.During), "x")
		s.busy(s.open(s.old.url+"?namespace=a"), "x")
		s.busy(s.open(urls.After), "x")

		option := anylock.WithNamespace("shop")
		s.lock(s.open(s.During, option), "y")
		s.busy(s.open(s.old.url, option), "y")
		s.busy(s.open(s.After, option), "y")
		r, err := move.Status(s.Context(), s.During, move.Flags{Namespace: new("shop")})
		if s.ok(err); r.InBoth != 1 || s.status().InBoth != 0 {
			s.Errorf("got %+v", r)
		}
		_, err = anylock.Open(s.Context(), urls.During, option, anylock.Lazy())
		s.is(err, anylock.ErrInvalid, "the same")
	})
}

func TestBadURLs(t *testing.T) {
	play(t, func(s scene) {
		from := func(old string) string { return s.new.url + "?token_base=1&from=" + url.QueryEscape(old) }
		s.old.refusal = errors.New("the password hunter2 is wrong")
		for url, text := range map[string]string{
			s.new.url + "?from=" + s.old.url:                         "needs token_base",
			s.new.url + "?token_base=":                               "whole number",
			s.new.url + "?token_base=-1":                             "whole number",
			s.new.url + "?token_base=36028797018963968":              "overflow",
			s.new.url + "?token_base=1&from=mem://a?ttl=1":           "must be escaped",
			s.new.url + "/dir&token_base=1":                          "must follow a ?",
			from(url.QueryEscape(s.old.url)):                         "escaped twice",
			from(""):                                                 "from: the URL is empty",
			from("mem://a?namespace=a%20b"):                          "from: a namespace",
			from("mem://u:hunter2@a?namspace=x"):                     "from: unknown parameter",
			from(s.During):                                           "finish one move",
			from(s.new.url):                                          "the same",
			from(s.new.plainURL()):                                   "the same",
			from(strings.Replace(s.old.url, "//", "//:hunter2@", 1)): "the old store (memory): the password *** is wrong",
		} {
			if _, err := anylock.Open(s.Context(), url); err == nil || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "hunter2") {
				s.Errorf("%s gave %v, want %q", url, err, text)
			}
		}
		_, err := s.open(from(s.new.plainURL()), anylock.Lazy()).Lock(s.Context(), "x")
		s.is(err, anylock.ErrInvalid, "the same")
	})
}

func TestCredentialsAreForTheNewStoreAlone(t *testing.T) {
	passwords := map[string]string{}
	scheme := "nosy" + strings.ToLower(rand.Text())
	backend.Register(scheme, backend.Driver{Open: func(u backend.URL) (backend.Backend, error) {
		passwords[u.Hosts[0]] = u.Password
		return memory.New(), nil
	}})
	scene{T: t}.open(scheme+"://new?token_base=1&from="+scheme+"://:written@old",
		anylock.WithCredentials(func(context.Context) (string, string, error) { return "", "given", nil }))
	if passwords["old"] != "written" || passwords["new"] != "given" {
		t.Errorf("got %v", passwords)
	}
}
