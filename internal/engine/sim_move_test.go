package engine

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/move"
)

const simBase = 1 << 30

// TestSimulatedMove is TestSimulation for a fleet that changes stores, with the real code of package move.
// That has goroutines, so a grant costs several times as much.
func TestSimulatedMove(t *testing.T) {
	runSeeds(t, *grantsFlag/10, moveSimulator(t), grantsDuring, grantsSwitched, grantsAfter, recalls)
}

func moveSimulator(t *testing.T) simulator {
	return fleetSimulator(t, func(tasks *simTasks) simFleet { return &simMove{simTasks: tasks} })
}

// A simMove replaces a run's clients, first with "during" ones and then with "after" ones.
type simMove struct {
	*simTasks
	stores [2]*simSide // the old one and the new
}

func (m *simMove) join(s *sim) {
	m.sim, s.closes = s, false
	newStore := &simStore{sim: s, forced: s.store.forced}
	m.stores = [2]*simSide{newSimSide(s.store), newSimSide(newStore)}
	s.repeat(s.force, time.Second, newStore.forceOne)
}

// rollOut gives a new client its URL and its end. It returns nil for an old-only client.
func (m *simMove) rollOut(c *simClient) *simDriver {
	oldOnly := m.elapsed < runLength/4 && m.chance(0.5)
	if end := m.upTo(runLength / 3); m.elapsed+end < runLength {
		c.stepAfter(end, "end", c.end)
	}
	if oldOnly {
		return nil
	}
	u := &simMover{stores: m.stores, cut: pick(m.sim, 0, 1, 2)}
	u.simDriver = m.newDriver(c, u)
	u.apart = m.elapsed > runLength/3 && m.chance(0.5) && !slices.ContainsFunc(m.clients, func(c *simClient) bool { return c.driver == nil && !c.dead })
	config := move.Config{Settings: backend.Settings{TTL: time.Second, Timeout: simTimeout}, Base: simBase, Clock: u}
	if u.apart {
		u.conn = move.After(simConn{simMover: u, side: 1}, config)
	} else {
		u.conn = move.During(simConn{simMover: u, side: 0}, simConn{simMover: u, side: 1}, config)
	}
	return u.simDriver
}

// A simMover is the driver of one client that knows of the move. An "after" one is apart.
type simMover struct {
	*simDriver
	stores [2]*simSide
	cut    int // the store that the client's outages cut it off from, or 2 for both
}

func (u *simMover) Pause(ctx context.Context) { u.sleep(ctx, 20*time.Millisecond) }

func (u *simMover) sleep(ctx context.Context, longest time.Duration) {
	u.sleepFor(ctx, "0", func() time.Duration { return u.upTo(longest) }, nil)
}

func (u *simMover) sides() []*simSide { return u.stores[count(u.apart):] }

func (u *simMover) isGranted(cl *claim) bool {
	return !slices.ContainsFunc(u.sides(), func(s *simSide) bool { return s.standing(cl).State != backend.Granted })
}

func (u *simMover) hasRemoved(cl *claim) bool {
	return !slices.ContainsFunc(u.sides(), func(s *simSide) bool { return s.standing(cl).State != backend.Absent && !s.late[cl.ID] })
}

func (u *simMover) countGrant(holder *simCaller) {
	switch {
	case u.apart:
		u.tally[grantsAfter]++
	case holder.lease.Token()>>TurnBits > simBase:
		u.tally[grantsSwitched]++
	default:
		u.tally[grantsDuring]++
	}
}
