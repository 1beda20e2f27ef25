// Package pool is a connection pool whose settings can change while it is in use.
//
// It hands out slots rather than connections: a slot may be empty, and its holder dials. So a
// connection can be replaced without giving up one's place.
package pool

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/txguard/txguard/internal/sqldb"
)

// ErrClosed has the text of the error that database/sql returns in the same case.
var ErrClosed = errors.New("sql: database is closed")

// epoch lets waiting and idling be timed without reading the wall clock.
var epoch = time.Now()

// Slot is a place in a pool, with or without a connection.
type Slot interface {
	// Empty reports whether there is no connection.
	Empty() bool
	// Dialled returns when the connection was made.
	Dialled() time.Time
	// Hangup closes the connection, if there is one.
	Hangup()
}

// Stats describes a pool. Open and InUse count slots.
type Stats struct {
	MaxOpen, Open, InUse, Waiting int
	Waits                         int64
	WaitTime                      time.Duration
}

// Pool is a set of slots. It starts with no limit, and keeps nothing idle.
type Pool[S Slot] struct {
	newSlot  func() S
	waitTime atomic.Int64 // a time.Duration

	mu       sync.Mutex // guards the rest
	settings sqldb.Settings
	ages     bool      // whether settings let a connection expire
	open     int       // slots in use, idle or being hung up
	idle     []idle[S] // the most recently used is last
	waiters  queue[S]
	reaper   *time.Timer
	closed   bool
	waits    int64
}

type idle[S Slot] struct {
	slot  S
	since time.Duration // from epoch; zero while there is no MaxIdleTime
}

// New returns a pool whose empty slots are made by newSlot.
func New[S Slot](newSlot func() S) *Pool[S] {
	p := &Pool[S]{newSlot: newSlot}
	p.waiters.init()
	return p
}

// TryGet returns a slot if it can without waiting.
func (p *Pool[S]) TryGet() (slot S, ok bool) {
	p.mu.Lock()
	if p.exhaustedLocked() {
		p.mu.Unlock()
		return slot, false
	}
	return p.takeAndUnlock(), true
}

// Get returns a slot once there is one. A slot that comes from other first will do.
func (p *Pool[S]) Get(ctx context.Context, other <-chan S) (S, error) {
	p.mu.Lock()
	if len(p.idle) > 0 && !p.ages { // the usual case, without a call
		slot := p.popLocked()
		p.mu.Unlock()
		return slot, nil
	}
	if p.exhaustedLocked() {
		return p.unlockAndWait(ctx, other)
	}
	return p.takeAndUnlock(), nil
}

func (p *Pool[S]) takeAndUnlock() S {
	slot := p.takeLocked()
	expired := p.ages && p.expiredLocked(slot)
	p.mu.Unlock()
	if expired {
		slot.Hangup()
	}
	return slot
}

func (p *Pool[S]) unlockAndWait(ctx context.Context, other <-chan S) (slot S, err error) {
	if p.closed {
		p.mu.Unlock()
		return slot, ErrClosed
	}
	w, granted := p.waiters.push(), false
	p.waits++
	p.mu.Unlock()
	start := time.Since(epoch)
	select {
	case slot, granted = <-w.grant:
		if !granted {
			err = ErrClosed
		}
	case slot = <-other:
	case <-ctx.Done():
		err = ctx.Err()
	}
	p.waitTime.Add(int64(time.Since(epoch) - start))
	if granted {
		p.waiters.spare.Put(w)
		return slot, nil
	}
	p.mu.Lock()
	p.waiters.remove(w)
	p.mu.Unlock()
	if len(w.grant) > 0 {
		p.Put(<-w.grant)
	}
	return slot, err
}

// Put gives a slot back. Its connection is kept if the settings allow.
func (p *Pool[S]) Put(slot S) {
	empty := slot.Empty()
	p.mu.Lock()
	wanted := p.waiters.len > 0
	if empty || p.closed || p.settings.MaxOpen > 0 && p.open > p.settings.MaxOpen ||
		len(p.idle) >= p.settings.MaxIdle && !wanted || p.ages && p.expiredLocked(slot) {
		p.mu.Unlock()
		p.discard(slot)
		return
	}
	if wanted {
		p.waiters.pop() <- slot
		p.mu.Unlock()
		runtime.Gosched() // connections are scarce, and this one is idle until its waiter runs
		return
	}
	var since time.Duration
	if p.settings.MaxIdleTime > 0 {
		since = time.Since(epoch)
	}
	if p.idle = append(p.idle, idle[S]{slot, since}); p.ages {
		p.armLocked()
	}
	p.mu.Unlock()
}

// Next reports whether the slot that would be handed out next is idle and satisfies test.
func (p *Pool[S]) Next(test func(S) bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.idle) > 0 && test(p.idle[len(p.idle)-1].slot)
}

// EachIdle calls fn for every idle slot. The pool is locked meanwhile.
func (p *Pool[S]) EachIdle(fn func(S)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, entry := range p.idle {
		fn(entry.slot)
	}
}

// Configure changes the settings. Slots in use are judged when they come back.
func (p *Pool[S]) Configure(settings sqldb.Settings) {
	p.mu.Lock()
	p.settings, p.ages = settings, settings.MaxLifetime > 0 || settings.MaxIdleTime > 0
	p.serveLocked()
	p.mu.Unlock()
	p.reap(false)
}

// Drain closes the idle connections.
func (p *Pool[S]) Drain() { p.reap(true) }

// Close closes the idle connections now, and the others when they come back.
func (p *Pool[S]) Close() {
	p.mu.Lock()
	p.closed = true
	p.serveLocked()
	p.mu.Unlock()
	p.Drain()
}

// Stats returns the pool's counts.
func (p *Pool[S]) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	return Stats{p.settings.MaxOpen, p.open, p.open - len(p.idle), p.waiters.len, p.waits, time.Duration(p.waitTime.Load())}
}

// exhaustedLocked reports whether no slot is idle, and there may be no more.
func (p *Pool[S]) exhaustedLocked() bool {
	return len(p.idle) == 0 && (p.closed || p.settings.MaxOpen > 0 && p.open >= p.settings.MaxOpen)
}

// takeLocked returns an idle slot or else a new one, from a pool that is not exhausted.
func (p *Pool[S]) takeLocked() S {
	if len(p.idle) > 0 {
		return p.popLocked()
	}
	p.open++
	return p.newSlot()
}

func (p *Pool[S]) popLocked() (slot S) {
	last := len(p.idle) - 1
	slot, p.idle = p.idle[last].slot, p.idle[:last]
	return slot
}

// serveLocked gives slots to as many waiters as it can.
func (p *Pool[S]) serveLocked() {
	for p.waiters.len > 0 {
		switch {
		case p.closed:
			close(p.waiters.pop())
		case p.exhaustedLocked():
			return
		default:
			p.waiters.pop() <- p.takeLocked()
		}
	}
}

// discard frees a slot only once its connection is closed, so that the limit always holds.
func (p *Pool[S]) discard(slot S) {
	slot.Hangup()
	p.mu.Lock()
	p.open--
	p.serveLocked()
	p.mu.Unlock()
}

func (p *Pool[S]) expiredLocked(slot S) bool {
	return p.settings.MaxLifetime > 0 && time.Since(slot.Dialled()) >= p.settings.MaxLifetime
}

// reap closes the idle connections that the settings no longer allow, or all of them.
func (p *Pool[S]) reap(all bool) {
	p.mu.Lock()
	s, now := p.settings, time.Since(epoch)
	excess := len(p.idle) - s.MaxIdle
	if s.MaxOpen > 0 {
		excess = max(excess, p.open-s.MaxOpen)
	}
	for i := range p.idle {
		if p.idle[i].since == 0 {
			p.idle[i].since = now
		}
	}
	var doomed []S
	p.idle = slices.DeleteFunc(p.idle, func(entry idle[S]) bool {
		if all || len(doomed) < excess || p.expiredLocked(entry.slot) ||
			s.MaxIdleTime > 0 && now-entry.since >= s.MaxIdleTime {
			doomed = append(doomed, entry.slot)
			return true
		}
		return false
	})
	if p.reaper != nil {
		p.reaper.Stop()
		p.reaper = nil
	}
	p.armLocked()
	p.mu.Unlock()
	for _, slot := range doomed {
		p.discard(slot)
	}
}

// armLocked sees to it that idle connections are looked at again if they can expire.
func (p *Pool[S]) armLocked() {
	const interval = time.Second / 2
	if p.reaper == nil && len(p.idle) > 0 && p.ages {
		p.reaper = time.AfterFunc(interval, func() { p.reap(false) })
	}
}
