package pool

import "sync"

// A waiter is a place in a queue. It is used again, so that waiting allocates nothing.
type waiter[S Slot] struct {
	// grant gets a slot, or is closed with the pool.
	grant chan S
	// prev and next are nil unless the waiter is in a queue.
	prev, next *waiter[S]
}

// A queue holds waiters, first come first served.
type queue[S Slot] struct {
	// end lies between the last and the first.
	end   waiter[S]
	len   int
	spare sync.Pool // of waiters that have nothing granted
}

func (q *queue[S]) init() {
	q.end.prev, q.end.next = &q.end, &q.end
	q.spare.New = func() any { return &waiter[S]{grant: make(chan S, 1)} }
}

// push adds a waiter at the back.
func (q *queue[S]) push() *waiter[S] {
	w := q.spare.Get().(*waiter[S])
	w.prev, w.next = q.end.prev, &q.end
	w.prev.next, q.end.prev = w, w
	q.len++
	return w
}

// pop removes the first waiter, of which there must be one, and returns where its slot goes.
func (q *queue[S]) pop() chan<- S {
	w := q.end.next
	q.remove(w)
	return w.grant
}

// remove takes w out, unless it has been popped.
func (q *queue[S]) remove(w *waiter[S]) {
	if w.next != nil {
		w.prev.next, w.next.prev = w.next, w.prev
		w.prev, w.next = nil, nil
		q.len--
	}
}
