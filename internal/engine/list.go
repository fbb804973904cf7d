package engine

import "iter"

// A list is a doubly linked list whose nodes are fields of its values. Joining and leaving
// it take constant time and allocate nothing, and its order does not depend on a map's.
type list[T any] struct{ head, tail *node[T] }

type node[T any] struct {
	prev, next *node[T]
	list       *list[T] // nil unless the node is in one
	value      *T
}

func (l *list[T]) empty() bool { return l.head == nil }

// first returns nil if the list is empty.
func (l *list[T]) first() *T {
	if l.head == nil {
		return nil
	}
	return l.head.value
}

// last needs a list that is not empty.
func (l *list[T]) last() *T { return l.tail.value }

// push adds value at the end. n is a node of value's that is in no list.
func (l *list[T]) push(n *node[T], value *T) { l.link(n, value, l.tail, nil) }

// insert is push for a sorted list. It searches from the end.
func (l *list[T]) insert(n *node[T], value *T, isBehind func(a, b *T) bool) {
	prev, next := l.tail, (*node[T])(nil)
	for prev != nil && isBehind(prev.value, value) {
		prev, next = prev.prev, prev
	}
	l.link(n, value, prev, next)
}

func (l *list[T]) link(n *node[T], value *T, prev, next *node[T]) {
	*n = node[T]{prev: prev, next: next, list: l, value: value}
	if prev == nil {
		l.head = n
	} else {
		prev.next = n
	}
	if next == nil {
		l.tail = n
	} else {
		next.prev = n
	}
}

// all yields the values in order. The list must not change meanwhile.
func (l *list[T]) all() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for n := l.head; n != nil && yield(n.value); {
			n = n.next
		}
	}
}

// unlink takes the node out of its list, if it is in one.
func (n *node[T]) unlink() {
	if n.list == nil {
		return
	}
	if n.prev == nil {
		n.list.head = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		n.list.tail = n.prev
	} else {
		n.next.prev = n.prev
	}
	*n = node[T]{}
}
