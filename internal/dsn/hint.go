package dsn

import (
	"slices"
	"strings"

	"github.com/agext/levenshtein"
)

// nearest returns the known name of which word is most likely a misspelling, if there is one.
func nearest(word string, known []string) (name string, ok bool) {
	word = strings.ToLower(word)
	limit := 1
	if len(word) > 6 {
		limit = 2
	}
	for _, candidate := range known {
		distance := levenshtein.Distance(word, candidate, nil)
		if distance == 2 && slices.Equal(letters(word), letters(candidate)) { // two are swapped
			distance = 0
		}
		if distance <= limit {
			name, ok, limit = candidate, true, distance-1
		}
	}
	return name, ok
}

func letters(word string) []rune { return slices.Sorted(slices.Values([]rune(word))) }

func mentionsTLS(word string) bool {
	word = strings.ToLower(word)
	return strings.Contains(word, "tls") || strings.Contains(word, "ssl")
}
