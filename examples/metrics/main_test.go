package main

import (
	"context"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/anylock/anylock/memory"
)

func TestServesTheMetricsThatTheAlertsUse(t *testing.T) {
	locks, err := open(t.Context(), "mem://"+t.Name()+"?timeout=1")
	if err != nil {
		t.Fatal(err)
	}
	defer locks.Close()
	if err := work(t.Context(), locks); err != nil {
		t.Fatal(err)
	}
	if _, _, err := locks.Once(t.Context(), "stock/42", time.Minute, func(context.Context) ([]byte, error) { return nil, nil }); err != nil {
		t.Fatal(err)
	}
	memory.Named(t.Name()).SetDown(true)
	locks.TryLockTimeout(t.Context(), "x", 2*time.Second)
	locks.Close() // which delivers the events
	scrape := httptest.NewRecorder()
	promhttp.Handler().ServeHTTP(scrape, httptest.NewRequest("GET", "/metrics", nil))
	docs, _ := os.ReadFile("../../docs/operations.md")
	names := regexp.MustCompile(`anylock_\w+_(total|bucket|down)`).FindAllString(string(docs), -1)
	if len(names) < 3 {
		t.Errorf("the docs name the metrics %v", names)
	}
	for _, want := range append(names, `group="stock"`, `outcome="acquired"`) {
		if !strings.Contains(scrape.Body.String(), want) {
			t.Errorf("the scrape lacks %s", want)
		}
	}
}
