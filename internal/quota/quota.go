// Package quota shares a pool of connections among requests of several priorities, so that those
// of a low one cannot take them all.
package quota

import "context"

// A Quota is nested semaphores, one for each priority P, of which 0 is the lowest.
type Quota[P ~int] struct{ semaphores []chan struct{} }

// New returns a Quota in which limits[p] bounds the requests of priority p and all lower ones
// together. A priority beyond the last limit never waits.
func New[P ~int](limits ...int) *Quota[P] {
	q := &Quota[P]{}
	for _, limit := range limits {
		q.semaphores = append(q.semaphores, make(chan struct{}, limit))
	}
	return q
}

func (q *Quota[P]) of(p P) []chan struct{} { return q.semaphores[min(int(p), len(q.semaphores)):] }

// Enter waits until there is room for a request. Unless it fails, Leave must follow.
func (q *Quota[P]) Enter(ctx context.Context, p P) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	needed := q.of(p)
	for i, semaphore := range needed {
		select {
		case semaphore <- struct{}{}:
		case <-ctx.Done():
			leave(needed[:i])
			return ctx.Err()
		}
	}
	return nil
}

// Leave gives back a request's room.
func (q *Quota[P]) Leave(p P) { leave(q.of(p)) }

func leave(semaphores []chan struct{}) {
	for _, semaphore := range semaphores {
		<-semaphore
	}
}
