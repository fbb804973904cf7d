package cas

import (
	"context"
	"sync"
	"time"

	"github.com/anylock/anylock/internal/cashooks"
)

// The store's time is asked for in the background when a reading is stale, and waited for when it is useless.
const staleReading, uselessReading = 5 * time.Second, 30 * time.Second

// An instant is a time by the clock that all clients share, in Unix microseconds.
type instant int64

func (i instant) add(d time.Duration) instant { return i + instant(d.Microseconds()) }
func (i instant) sub(j instant) time.Duration { return time.Duration(i-j) * time.Microsecond }

// A moment bounds the present. Expiries are set by its latest and tested by its earliest, so a
// slow answer from the store only makes them late.
type moment struct{ earliest, latest instant }

// A clock tells the store's time from its last reading, or the machine's if the store has none.
type clock struct {
	machine cashooks.Machine
	link    *link
	tasks   *tasks
	asking  flight

	mu                         sync.Mutex
	absent                     bool
	reading                    instant // 0 until there is one
	asked, askedWall, answered time.Time
}

func (c *clock) read(ctx context.Context) (moment, error) {
	now, age := c.estimate()
	if age < staleReading {
		return now, nil
	}
	if asking := c.asking.join(c.tasks, c.ask); age >= uselessReading {
		if err := asking.wait(ctx); err != nil {
			return moment{}, err
		}
		now, _ = c.estimate()
	}
	return now, nil
}

func (c *clock) estimate() (_ moment, age time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now, wall := c.machine.Now(), c.machine.Wall()
	switch {
	case c.absent:
		return moment{instant(wall.UnixMicro()), instant(wall.UnixMicro())}, 0
	case c.reading == 0:
		return moment{}, uselessReading
	}
	// Only the wall clock counts the time for which the machine was suspended.
	age = max(now.Sub(c.asked), wall.Sub(c.askedWall))
	return moment{c.reading.add(now.Sub(c.answered)), c.reading.add(age)}, age
}

func (c *clock) ask(ctx context.Context) error {
	return c.link.use(ctx, renewing, func(s Store) (err error) {
		var reading time.Time
		asked, askedWall := c.machine.Now(), c.machine.Wall()
		storeClock, ok := s.(Clock)
		if ok {
			if reading, err = storeClock.Now(ctx); err != nil {
				return err
			}
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.absent, c.reading, c.asked, c.askedWall, c.answered = !ok, instant(reading.UnixMicro()), asked, askedWall, c.machine.Now()
		return nil
	})
}
