// Package libraries tests the adapters against the real libraries, in a module that keeps those out of anylock's go.mod.
package libraries

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/robfig/cron/v3"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/adapters"
	_ "github.com/anylock/anylock/file"
	"github.com/anylock/anylock/memory"
)

func must(t *testing.T, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

func connect(t *testing.T, store *memory.Store) *anylock.Client {
	c, err := anylock.New(store)
	must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

// A scheduler runs job by a cron expression with seconds, until it is stopped.
type scheduler func(t *testing.T, c *anylock.Client, spec string, job func()) (stop func())

func startGocron(t *testing.T, option gocron.SchedulerOption, spec string, job func()) (stop func()) {
	s, err := gocron.NewScheduler(option, gocron.WithLocation(time.UTC), gocron.WithStopTimeout(time.Hour))
	must(t, err)
	_, err = s.NewJob(gocron.CronJob(spec, true), gocron.NewTask(job), gocron.WithName("report"))
	must(t, err)
	s.Start()
	return func() { must(t, s.Shutdown()) }
}

var schedulers = map[string]scheduler{
	"gocron's Locker": func(t *testing.T, c *anylock.Client, spec string, job func()) func() {
		return startGocron(t, gocron.WithDistributedLocker(adapters.NewGocronLocker[gocron.Lock](c, time.Minute)), spec, job)
	},
	"gocron's Elector": func(t *testing.T, c *anylock.Client, spec string, job func()) func() {
		elector := adapters.NewGocronElector(c, "scheduler", time.Minute)
		stop := startGocron(t, gocron.WithDistributedElector(elector), spec, job)
		return func() {
			stop()
			must(t, elector.Resign(t.Context()))
		}
	},
	"robfig's cron": func(t *testing.T, c *anylock.Client, spec string, job func()) func() {
		s := cron.New(cron.WithSeconds(), cron.WithLocation(time.UTC))
		_, err := s.AddFunc(spec, adapters.CronFunc(c, "report", time.Minute, func(context.Context) error {
			job()
			return nil
		}, func(err error) { t.Error(err) }))
		must(t, err)
		s.Start()
		return func() { <-s.Stop().Done() }
	},
}

// A history has the minute of each run, by the clock of its replica.
type history struct {
	mu      sync.Mutex
	minutes []int
}

func (h *history) note() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.minutes = append(h.minutes, time.Now().Minute())
}

func (h *history) is(t *testing.T, want ...int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if t.Helper(); !slices.Equal(h.minutes, want) {
		t.Errorf("the job ran in the minutes %v, want %v", h.minutes, want)
	}
}

func TestReplicasThatFireTogetherOrLateRunEachTickOnce(t *testing.T) {
	for name, start := range schedulers {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var h history
				store := memory.New()
				time.Sleep(50 * time.Second)
				var stops []func()
				for _, late := range []int{0, 0, 0, 2, 40} {
					stops = append(stops, start(t, connect(t, store), fmt.Sprint(late, " * * * * *"), h.note))
				}
				time.Sleep(5 * time.Minute)
				for _, stop := range stops {
					stop()
				}
				h.is(t, 1, 2, 3, 4, 5)
			})
		})
	}
}

// Each bubble has its own clock, so a replica here reaches the first tick when the one before it has passed several.
func TestReplicasWhoseClocksDifferRunEachTickOnce(t *testing.T) {
	for name, start := range schedulers {
		t.Run(name, func(t *testing.T) {
			var h history
			url := "file://" + t.TempDir()
			for _, life := range []time.Duration{2 * time.Minute, 5 * time.Minute, 3 * time.Minute} {
				synctest.Test(t, func(t *testing.T) {
					c, err := anylock.Open(t.Context(), url)
					must(t, err)
					defer c.Close()
					defer start(t, c, "0 * * * * *", h.note)()
					time.Sleep(life + time.Second)
				})
			}
			h.is(t, 1, 2, 3, 4, 5)
		})
	}
}

func TestARunThatIsNotOverMakesOthersSkip(t *testing.T) {
	for _, name := range []string{"gocron's Locker", "robfig's cron"} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var h history
				store := memory.New()
				slow := func() {
					h.note()
					time.Sleep(90 * time.Second)
				}
				a, b := schedulers[name](t, connect(t, store), "0 * * * * *", slow), schedulers[name](t, connect(t, store), "0 * * * * *", slow)
				time.Sleep(6*time.Minute + 45*time.Second)
				a()
				b()
				h.is(t, 1, 3, 5)
			})
		})
	}
}

func TestALeaderStaysUntilItLosesItsLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.New()
		c := connect(t, store)
		a, b := adapters.NewGocronElector(c, "scheduler", time.Minute), adapters.NewGocronElector(connect(t, store), "scheduler", time.Minute)
		leads := func(follower, leader *adapters.GocronElector) {
			t.Helper()
			if err := follower.IsLeader(t.Context()); !errors.Is(err, adapters.ErrSkipped) {
				t.Errorf("the follower got %v", err)
			}
			must(t, leader.IsLeader(t.Context()))
			time.Sleep(time.Minute)
		}
		must(t, a.IsLeader(t.Context()))
		leads(b, a)
		leads(b, a)
		status, err := c.Inspect(t.Context(), "scheduler")
		must(t, errors.Join(err, c.ForceUnlock(t.Context(), "scheduler", status.Holders[0].ID)))
		must(t, b.IsLeader(t.Context()))
		leads(a, b)
		leads(a, b)
	})
}

func TestAShortOutageDoesNotCostTheFirstTick(t *testing.T) {
	for name, start := range schedulers {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var h history
				store := memory.New()
				defer start(t, connect(t, store), "0 * * * * *", h.note)()
				time.Sleep(59 * time.Second)
				store.SetDown(true)
				time.Sleep(3 * time.Second)
				store.SetDown(false)
				time.Sleep(time.Minute)
				h.is(t, 1, 2)
			})
		})
	}
}

func TestFailuresAreReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, failure := memory.New(), errors.New("the job failed")
		c := connect(t, store)
		reports := func(period time.Duration, want error) {
			t.Helper()
			var got error
			if adapters.CronFunc(c, "report", period, func(context.Context) error { return failure }, func(err error) { got = err })(); !errors.Is(got, want) {
				t.Errorf("got %v, want %v", got, want)
			}
		}
		reports(time.Minute, failure)
		reports(time.Minute, nil)
		store.SetDown(true)
		reports(time.Second, anylock.ErrUnavailable)
	})
}
