// Command move takes a flash sale from one store to another while it sells. The servers of the shop
// are restarted one at a time, and only their URL changes.
//
// It needs no server. -from and -to give it any two stores.
package main

import (
	"context"
	"flag"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/anylock/anylock/examples/internal/demo"
	"github.com/anylock/anylock/internal/move" // what "anylock move" runs
)

type rollout struct {
	from, to string
	shop     shop
	servers  [4]context.CancelFunc
	running  *errgroup.Group
}

func main() {
	var r rollout
	flag.StringVar(&r.from, "from", "mem://old", "the URL of the old store")
	flag.StringVar(&r.to, "to", "mem://new", "the URL of the new store")
	flag.IntVar(&r.shop.stock, "stock", 1000, "items for sale")
	flag.Parse()
	demo.Main(r.run)
}

func (r *rollout) run(ctx context.Context) error {
	if r.shop.stock < 1 {
		return fmt.Errorf("-stock must be at least 1")
	}
	r.shop.left = r.shop.stock
	urls, err := move.Plan(ctx, r.from, r.to, move.Flags{})
	if err != nil {
		return err
	}
	r.running, ctx = errgroup.WithContext(ctx)
	r.running.Go(func() error {
		r.deploy(ctx, "old", r.from)
		r.deploy(ctx, "during", urls.During)
		p, err := move.Copy(ctx, urls.During, move.Flags{}, func(move.Progress) {})
		if err == nil {
			fmt.Printf("copied %d receipts\n", p.Copied)
			r.deploy(ctx, "after", urls.After)
		}
		return err
	})
	if err := r.running.Wait(); err != nil {
		return err
	}
	fmt.Printf("sold %d of %d in stock, and served no order twice\n", r.shop.sold(), r.shop.stock)
	if sold := r.shop.sold(); sold != r.shop.stock {
		return fmt.Errorf("sold %d, but had %d", sold, r.shop.stock)
	}
	return nil
}

// deploy restarts each server with a URL, and lets the fleet sell a little before the next.
func (r *rollout) deploy(ctx context.Context, name, url string) {
	for i := range r.servers {
		if stop := r.servers[i]; stop != nil {
			stop()
		}
		serving, stop := context.WithCancel(ctx)
		stopped := make(chan struct{})
		r.servers[i] = func() { stop(); <-stopped }
		r.running.Go(func() error {
			defer close(stopped)
			return r.shop.serve(serving, url)
		})
		for goal := min(r.shop.sold()+r.shop.stock/40, r.shop.stock); r.shop.sold() < goal && ctx.Err() == nil; {
			time.Sleep(time.Millisecond)
		}
	}
	fmt.Printf("every server has the %q URL; %d sold\n", name, r.shop.sold())
}
