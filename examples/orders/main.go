// Command orders serves an endpoint that takes an Idempotency-Key header, and sends
// one order to three replicas at once.
package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/examples/internal/demo"
	"github.com/anylock/anylock/idempotency"
)

func main() { demo.Main(run) }

var orders atomic.Int64

func createOrder(w http.ResponseWriter, _ *http.Request) {
	w.WriteHeader(http.StatusCreated)
	_, _ = fmt.Fprintf(w, `{"order":%d}`, orders.Add(1))
}

// customer would come from the service's authentication.
func customer(r *http.Request) string { return r.Header.Get("Authorization") }

func endpoint(locks *anylock.Client) http.Handler {
	// Without the wait, a duplicate of a running request gets 409 and must try again.
	wait := idempotency.WithLockOptions(anylock.WithWait(10 * time.Second))
	return idempotency.Middleware(locks, customer, idempotency.Required(), wait)(http.HandlerFunc(createOrder))
}

func run(ctx context.Context) error {
	answers := make([]string, 3)
	err := demo.Replicas(ctx, len(answers), func(ctx context.Context, i int, locks *anylock.Client) error {
		server := httptest.NewServer(endpoint(locks))
		defer server.Close()
		request, _ := http.NewRequestWithContext(ctx, http.MethodPost, server.URL, nil)
		request.Header.Set("Idempotency-Key", demo.Run)
		response, err := server.Client().Do(request)
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }()
		body, err := io.ReadAll(response.Body)
		answers[i] = response.Status + " " + string(body)
		return err
	})
	for _, answer := range answers {
		fmt.Println(answer)
	}
	fmt.Println("orders created:", orders.Load())
	return err
}
