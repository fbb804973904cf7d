package libraries

import (
	"context"
	"log"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/adapters"
)

func Example() {
	locks, err := anylock.Open(context.Background(), "mem://")
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()

	locker := adapters.NewGocronLocker[gocron.Lock](locks, time.Minute)
	scheduler, err := gocron.NewScheduler(gocron.WithDistributedLocker(locker))
	if err != nil {
		log.Print(err)
		return
	}
	defer scheduler.Shutdown()
	// Output:
}
