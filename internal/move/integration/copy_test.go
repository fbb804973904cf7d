//go:build unix

package integration

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/move"
	"github.com/anylock/anylock/internal/testing/servers"
	"github.com/anylock/anylock/internal/testing/storetest"
)

func TestOneRedLockServerIsNotEnoughToCopyOrToLose(t *testing.T) {
	const key = "anylock:=r{anylock:=00ok}"
	s, old := servers.Need(t, servers.RedLock, servers.Options{}), startStore(t, "memory")
	relays, via := storetest.Relays(t, s.Addrs()...)
	urls, err := move.Plan(t.Context(), old.url, storetest.With(s.URLVia(via...), "timeout=20"), move.Flags{})
	storetest.Must(t, err)
	during := storetest.Open(t, urls.During)
	_, _, err = during.Once(t.Context(), "k", time.Hour, func(context.Context) ([]byte, error) { return nil, nil })
	storetest.Must(t, err)

	// This leaves what an interrupted copy can, on a server that every majority then includes.
	second := redis.NewClient(&redis.Options{Addr: s.Addrs()[1]})
	defer second.Close()
	storetest.Eventually(t, "the second server has had the result", func() bool { return second.Del(t.Context(), key).Val() == 1 })
	storetest.Eventually(t, "the first server has it", func() bool {
		first := redis.NewClient(&redis.Options{Addr: s.Addrs()[0]})
		defer first.Close()
		return first.Exists(t.Context(), key).Val() == 1
	})
	relays[2].Refuse()
	_, err = move.Copy(t.Context(), urls.During, move.Flags{}, func(move.Progress) {})
	if storetest.Must(t, err); second.Exists(t.Context(), key).Val() != 1 {
		t.Fatal("copy left the result on one server")
	}

	after := storetest.Open(t, urls.After)
	storetest.Is(t, after.Forget(t.Context(), "k"), anylock.ErrUnavailable)
	if second.Exists(t.Context(), key).Val() != 1 {
		t.Error("a Forget that could not succeed removed a part of the result")
	}
}

func TestAnotherLibrarysLockStopsACopyUnlessItIsForced(t *testing.T) {
	s := servers.Need(t, servers.Redis, servers.Options{})
	other := redis.NewClient(&redis.Options{Addr: s.Addrs()[0]})
	defer other.Close()
	storetest.Must(t, other.Set(t.Context(), "job", "0123456789abcdef0123456789abcdef", time.Hour).Err())
	urls, err := move.Plan(t.Context(), storetest.With(s.URL(), "namespace="), storetest.With(s.URL(), "timeout=20"), move.Flags{})
	storetest.Must(t, err)
	if _, err = move.Copy(t.Context(), urls.During, move.Flags{}, func(move.Progress) {}); !strings.Contains(fmt.Sprint(err), "another library's lock") {
		t.Errorf("got %v", err)
	}
	_, err = move.Copy(t.Context(), urls.During, move.Flags{Force: true}, func(move.Progress) {})
	storetest.Must(t, err)
}
