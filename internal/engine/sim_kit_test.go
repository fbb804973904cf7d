package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/cas"
	"github.com/anylock/anylock/internal/cashooks"
)

// TestSimulatedKit is TestSimulation with the real code of package cas, on a store that has only compare-and-swap.
func TestSimulatedKit(t *testing.T) {
	runSeeds(t, *grantsFlag/10, kitSimulator(t), recalls, grantsByStoreClock, grantsByOwnClocks, conflicts, deletions)
}

func kitSimulator(t *testing.T) simulator {
	return fleetSimulator(t, func(tasks *simTasks) simFleet {
		return &simKit{simTasks: tasks, records: map[string]simRecord{}, earlier: map[string]simRecord{}, late: map[string]bool{}}
	})
}

// A simKit is a store of versioned records. The clocks that its clients use are wrong by as much as the kit allows.
type simKit struct {
	*simTasks
	hasClock         bool
	skew             time.Duration
	stalePeeks       float64
	records, earlier map[string]simRecord // by key: the present and the one before
	version          int
	late             map[string]bool // the claims that reached the store after their Acquire had failed
	watches          []simWatch
	conns            []backend.Conn
}

type simRecord struct {
	cas.Record
	queue []backend.Entry
}

func (k *simKit) join(s *sim) {
	k.sim, k.hasClock, k.skew, k.stalePeeks = s, s.chance(0.5), pick(s, time.Second, 8*time.Second), pick(s, 0, 0.2)
	if s.chance(0.5) { // Names are then idle for long enough to be deleted.
		s.names, s.work = []string{"a", "b", "c", "d", "e", "f", "g", "h"}, 800*time.Millisecond
	}
	s.repeat(s.force, time.Second, k.forceOne)
}

func (k *simKit) end() {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	for _, conn := range k.conns {
		_ = conn.Close(ended)
	}
	k.simTasks.end()
}

func (k *simKit) rollOut(c *simClient) *simDriver {
	u := &simKitClient{kit: k, wallError: pick(k.sim, 0, k.skew, k.upTo(k.skew))}
	u.simDriver = k.newDriver(c, u)
	if u.apart = true; k.hasClock {
		u.wallError = k.upTo(2*time.Hour) - time.Hour
	}
	b := cas.New(cas.Config{Name: "simulated", Skew: k.skew, Requests: 1000, Open: func(context.Context, string) (cas.Store, error) { return u.casStore(), nil }})
	u.conn, _ = b.(cashooks.Backend).ConnectOn(simMachine{u}, backend.Settings{Timeout: simTimeout})
	k.conns = append(k.conns, u.conn)
	return u.simDriver
}

func (k *simKit) put(key string, value []byte) (version string) {
	k.version++
	r := simRecord{Record: cas.Record{Key: key, Version: strconv.Itoa(k.version), Value: value}}
	var stored struct {
		Claims []struct {
			ID    string
			Seq   int64 `json:",string"`
			Limit int
		}
	}
	require(json.Unmarshal(value, &stored) == nil, "the kit has written no JSON")
	for _, cl := range stored.Claims {
		r.queue = append(r.queue, backend.Entry{Details: backend.Details{ID: cl.ID, Limit: cl.Limit}, Seq: cl.Seq})
	}
	backend.Grant(r.queue)
	k.earlier[key], k.records[key] = k.records[key], r
	k.notify(key)
	return r.Version
}

type simWatch struct {
	ctx  context.Context
	key  string
	tell func()
}

func (k *simKit) notify(key string) {
	k.watches = slices.DeleteFunc(k.watches, func(w simWatch) bool { return w.ctx.Err() != nil })
	for _, w := range k.watches {
		if w.key == key {
			w.tell()
		}
	}
}

func (k *simKit) find(id string) (backend.Entry, bool) {
	for _, r := range k.records {
		if i := slices.IndexFunc(r.queue, func(e backend.Entry) bool { return e.ID == id }); i >= 0 {
			return r.queue[i], true
		}
	}
	return backend.Entry{}, false
}

// forceOne removes any claim, as ForceUnlock does.
func (k *simKit) forceOne() {
	r := k.records[pick(k.sim, append(slices.Sorted(maps.Keys(k.records)), "")...)]
	if len(r.queue) == 0 {
		return
	}
	var fields map[string]json.RawMessage
	var claims []json.RawMessage
	_, i := json.Unmarshal(r.Value, &fields), k.IntN(len(r.queue))
	_ = json.Unmarshal(fields["claims"], &claims)
	fields["claims"], _ = json.Marshal(slices.Delete(claims, i, i+1))
	value, _ := json.Marshal(fields)
	k.put(r.Key, value)
	k.store.forced[r.queue[i].ID] = true
	k.tally[forcedReleases]++
}

// A simKitClient is one client's cas.Store.
type simKitClient struct {
	*simDriver
	kit       *simKit
	wallError time.Duration
}

func (u *simKitClient) isGranted(cl *claim) bool {
	e, _ := u.kit.find(cl.ID)
	return e.Granted && e.Seq == cl.Seq
}

func (u *simKitClient) hasRemoved(cl *claim) bool {
	_, found := u.kit.find(cl.ID)
	return !found || u.kit.late[cl.ID]
}

func (u *simKitClient) countGrant(*simCaller) { u.tally[grantsByOwnClocks-count(u.kit.hasClock)]++ }

// kitRequest takes execute over the network.
func kitRequest[R any](ctx context.Context, u *simKitClient, tag string, execute func() (R, error)) (none R, _ error) {
	var result R
	answered := make(chan error, 1)
	u.post(ctx, fmt.Sprint(u.client.number, tag), func() {
		if u.client.dead {
			return
		}
		u.client.carry(func() (reply Reply) {
			result, reply.Err = execute()
			return reply
		}, func(delay time.Duration, reply Reply) {
			u.client.stepAfter(delay, "the store's answer to "+tag, func(time.Time) { answered <- reply.Err })
		})
	})
	select {
	case err := <-answered:
		if err != nil {
			return none, err
		}
		return result, nil
	case <-ctx.Done():
		return none, ctx.Err()
	case <-u.over:
		return none, ErrClosed
	}
}

func (u *simKitClient) Get(ctx context.Context, key string) (cas.Record, error) {
	return kitRequest(ctx, u, "Get "+key, func() (cas.Record, error) { return u.kit.records[key].Record, nil })
}

func (u *simKitClient) Peek(ctx context.Context, key string) (cas.Record, error) {
	return kitRequest(ctx, u, "Peek "+key, func() (cas.Record, error) {
		if u.active() && u.chance(u.kit.stalePeeks) {
			return u.kit.earlier[key].Record, nil
		}
		return u.kit.records[key].Record, nil
	})
}

func (u *simKitClient) Swap(ctx context.Context, r cas.Record) (string, error) {
	return kitRequest(ctx, u, "Swap "+r.Key, func() (string, error) {
		k := u.kit
		before := k.records[r.Key]
		if before.Version != r.Version {
			k.tally[conflicts]++
			return "", cas.ErrConflict
		}
		version := k.put(r.Key, r.Value)
		for _, e := range k.records[r.Key].queue {
			if !slices.ContainsFunc(before.queue, func(old backend.Entry) bool { return old.ID == e.ID }) {
				k.late[e.ID] = ctx.Err() != nil || !slices.ContainsFunc(u.client.sent, func(sc *sentClaim) bool { return sc.ID == e.ID && !sc.answered })
			}
		}
		return version, nil
	})
}

func (u *simKitClient) Delete(ctx context.Context, key, version string) error {
	_, err := kitRequest(ctx, u, "Delete "+key, func() (none struct{}, _ error) {
		if k := u.kit; k.records[key].Version == version {
			k.earlier[key] = k.records[key]
			delete(k.records, key)
			k.tally[deletions]++
		}
		return none, nil
	})
	return err
}

func (u *simKitClient) List(ctx context.Context, _ string) ([]cas.Record, string, error) {
	records, err := kitRequest(ctx, u, "List", func() (records []cas.Record, _ error) {
		for _, key := range slices.Sorted(maps.Keys(u.kit.records)) {
			records = append(records, u.kit.records[key].Record)
		}
		return records, nil
	})
	return records, "", err
}

func (*simKitClient) Close(context.Context) error { return nil }

// casStore has the optional interfaces that the run calls for.
func (u *simKitClient) casStore() cas.Store {
	switch {
	case u.polling && u.kit.hasClock:
		return simClockStore{u}
	case u.polling:
		return u
	case u.kit.hasClock:
		return struct {
			simClockStore
			simWatcher
		}{simClockStore{u}, simWatcher{u}}
	}
	return struct {
		*simKitClient
		simWatcher
	}{u, simWatcher{u}}
}

type simWatcher struct{ user *simKitClient }

func (w simWatcher) Watch(ctx context.Context, key string, changed func()) error {
	u := w.user
	tell := func() {
		u.client.stepAfter(u.upTo(u.latency+time.Millisecond), "a change of "+key, func(time.Time) { changed() })
	}
	u.post(ctx, fmt.Sprint(u.client.number, "Watch "+key), func() {
		u.kit.watches = append(u.kit.watches, simWatch{ctx, key, tell})
		tell()
	})
	select {
	case <-ctx.Done():
	case <-u.over:
	}
	return ErrClosed
}

type simClockStore struct{ *simKitClient }

// Now leaves a second of the skew for the drift of the client's clock since a reading.
func (s simClockStore) Now(ctx context.Context) (time.Time, error) {
	return kitRequest(ctx, s.simKitClient, "Now", func() (time.Time, error) {
		return s.now().Add(pick(s.sim, 0, s.kit.skew-time.Second)), nil
	})
}

// A simMachine is a cashooks.Machine.
type simMachine struct{ *simKitClient }

func (m simMachine) Wall() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.now().Add(m.wallError)
}

func (m simMachine) Sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) {
	m.sleepFor(ctx, fmt.Sprint(m.client.number, "Sleep", d), func() time.Duration { return d }, wake)
}

// UpTo cannot use the simulator's numbers, since goroutines would draw them in any order.
func (m simMachine) UpTo(d time.Duration) time.Duration {
	return time.Duration(rand.NewPCG(uint64(m.Now().UnixNano()), uint64(m.client.number)).Uint64() % uint64(d))
}
