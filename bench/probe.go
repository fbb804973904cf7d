package main

import (
	"context"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/internal/dsn"
)

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // its arguments are right
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// A wakeCounter counts each time that a waiter's sleep ends.
type wakeCounter struct {
	backend.Conn
	wakes *atomic.Int64
}

func openCounting(url string, wakes *atomic.Int64, later *cleanups) (*anylock.Client, error) {
	target, err := dsn.Parse(url, &dsn.Options{})
	if err != nil {
		return nil, err
	}
	b, err := target.Driver.Open(target.URL)
	if err != nil {
		return nil, err
	}
	c, err := anylock.New(backend.Func(func(s backend.Settings) (backend.Conn, error) {
		conn, err := b.Connect(s)
		return wakeCounter{conn, wakes}, err
	}))
	if err == nil {
		later.add(closing(c))
	}
	return c, err
}

func (w wakeCounter) counting(report backend.Report[backend.Standing]) backend.Report[backend.Standing] {
	return func(i int, s backend.Standing, err error) {
		if wait := s.Wait; wait != nil {
			s.Wait = func(ctx context.Context) (int64, error) {
				defer w.wakes.Add(1)
				return wait(ctx)
			}
		}
		report(i, s, err)
	}
}

func (w wakeCounter) Acquire(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return w.Conn.Acquire(ctx, claims, w.counting(report))
}

func (w wakeCounter) Check(ctx context.Context, claims []backend.Claim, report backend.Report[backend.Standing]) error {
	return w.Conn.Check(ctx, claims, w.counting(report))
}
