// Command metrics takes locks, and serves their metrics to Prometheus. It is a module of its own,
// so run it with "go run ." in its folder.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/examples/internal/demo"
	"github.com/anylock/anylock/telemetry"
)

func main() {
	address := flag.String("listen", "127.0.0.1:2112", "the address to serve on")
	flag.Parse()
	demo.Main(func(ctx context.Context) error {
		locks, err := open(ctx, cmp.Or(os.Getenv("ANYLOCK_URL"), "mem://"))
		if err != nil {
			return err
		}
		defer func() { _ = locks.Close() }()
		go func() {
			for range time.Tick(100 * time.Millisecond) {
				_ = work(ctx, locks) // its outcome is counted
			}
		}()
		fmt.Printf("The metrics are at http://%s/metrics\n", *address)
		return http.ListenAndServe(*address, promhttp.Handler())
	})
}

func open(ctx context.Context, url string) (*anylock.Client, error) {
	exporter, err := prometheus.New()
	if err != nil {
		return nil, err
	}
	observer, err := telemetry.New(
		telemetry.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(exporter))),
		telemetry.WithGroups(func(name string) string { return strings.Split(name, "/")[0] }))
	if err != nil {
		return nil, err
	}
	return anylock.Open(ctx, url, anylock.WithObserver(observer))
}

func work(ctx context.Context, locks anylock.Locker) error {
	return anylock.Do(ctx, locks, "stock/42", func(context.Context) error {
		time.Sleep(10 * time.Millisecond)
		return nil
	})
}
