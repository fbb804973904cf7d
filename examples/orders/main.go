// Command orders serves an endpoint that takes an Idempotency-Key header, and sends
// one order to three replicas at once.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/examples/internal/demo"
)

func main() { demo.Main(run) }

var orders atomic.Int64

func createOrder(context.Context) ([]byte, error) {
	return fmt.Appendf(nil, `{"order":%d}`, orders.Add(1)), nil
}

func endpoint(locks *anylock.Client) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("Idempotency-Key")
		if key == "" || len(key) > 255 {
			http.Error(w, "an Idempotency-Key of at most 255 bytes is needed", http.StatusBadRequest)
			return
		}
		// A real service puts the customer's ID in the key too.
		body, _, err := locks.Once(r.Context(), "order/"+key, 24*time.Hour, createOrder, anylock.WithWait(10*time.Second))
		switch {
		case errors.Is(err, anylock.ErrUnrecorded): // the order exists, so say so
			log.Print(err)
		case err != nil:
			http.Error(w, "try again with the same key", http.StatusServiceUnavailable)
			return
		}
		w.WriteHeader(http.StatusCreated)
		_, _ = w.Write(body)
	}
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
