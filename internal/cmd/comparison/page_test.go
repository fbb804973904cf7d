package main

import (
	"strings"
	"testing"

	"github.com/anylock/anylock/conformance"
)

func TestThePageHidesNoBadOutcome(t *testing.T) {
	const killed, rising, paused = "faults/server_killed", "promises/02_tokens_rise", "faults/server_paused"
	page := string(reports{
		"A": {{Case: killed, Figures: map[string]float64{"overlaps": 1}}, {Case: rising}, {Case: paused}},
		"B": {{Case: killed, Figures: map[string]float64{"may_forget": 1}}, {Case: rising, Failures: []string{"fell"}}, {Case: paused}},
		"C": []conformance.Result{{Case: killed}, {Case: rising}, {Case: "faults/killed_holder", Figures: map[string]float64{"takeover_ms": 1949}}},
	}.markdown())
	for _, want := range []string{
		"| server killed | A | B | C |", rising + " failed on B", "| C | 1900 |", "The other 2 cases", "| server paused | All except C |", "| killed holder | C |",
	} {
		if !strings.Contains(page, want) {
			t.Errorf("the page lacks %q:\n%s", want, page)
		}
	}
}
