package libraries

import (
	"context"
	"errors"
	"log"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/google/uuid"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/adapters"
)

func sendInvoices() {}

func Example() {
	locks, err := anylock.Open(context.Background(), "mem://")
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()

	locker := adapters.NewGocronLocker[gocron.Lock](locks, time.Hour)
	scheduler, err := gocron.NewScheduler(gocron.WithDistributedLocker(locker), gocron.WithLocation(time.UTC))
	if err != nil {
		log.Print(err)
		return
	}
	defer scheduler.Shutdown()
	_, err = scheduler.NewJob(gocron.CronJob("0 3 * * *", false), gocron.NewTask(sendInvoices), gocron.WithName("invoices"),
		gocron.WithEventListeners(gocron.AfterLockError(func(_ uuid.UUID, job string, err error) {
			if !errors.Is(err, adapters.ErrSkipped) {
				log.Printf("%s did not run: %v", job, err)
			}
		})))
	if err != nil {
		log.Print(err)
	}
	// Output:
}
