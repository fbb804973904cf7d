package main

import (
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/promhttp"
)

func TestServesTheMetricsThatTheAlertsUse(t *testing.T) {
	locks, err := open(t.Context(), "mem://")
	if err != nil {
		t.Fatal(err)
	}
	defer locks.Close()
	if err := work(t.Context(), locks); err != nil {
		t.Fatal(err)
	}
	scrape := httptest.NewRecorder()
	promhttp.Handler().ServeHTTP(scrape, httptest.NewRequest("GET", "/metrics", nil))
	docs, _ := os.ReadFile("../../docs/operations.md")
	names := regexp.MustCompile(`anylock_\w+_(total|bucket)`).FindAllString(string(docs), -1)
	if len(names) < 3 {
		t.Errorf("the docs name the metrics %v", names)
	}
	for _, want := range append(names, `group="stock"`, `outcome="acquired"`) {
		if !strings.Contains(scrape.Body.String(), want) {
			t.Errorf("the scrape lacks %s", want)
		}
	}
}
