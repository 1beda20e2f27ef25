package txguard

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/txguard/txguard/internal/sqldb"
)

// Callbacks run while database/sql is inside Commit or Rollback, and still counts the handle as in
// use. They get a goroutine of their own, so that the caller can see that they wait for the very
// slot or connection that it holds, and so that runtime.Goexit in one cannot leak the handle.

// lenderPatience is how long callbacks keep a connection that they do not use from those who wait.
const lenderPatience = time.Second

var (
	errNoSlotForHook = errors.New("txguard: a BeforeCommit callback needs a slot in the pool, and transactions " +
		"that wait for theirs hold them all; begin the transaction under txguard.Scope or txguard.Transaction")
	errHookBlocked = errors.New("txguard: a BeforeCommit callback used a result, statement or connection of its own " +
		"transaction, which Commit keeps locked; read such values earlier, or use txguard.Transaction")
	errHookExited = errors.New("txguard: a BeforeCommit callback ended its goroutine")
)

// runAfter runs after-callbacks in order, and waits for them. Their statements join inside, or
// else may borrow the connection of lender. Either may be nil.
func (g *connector) runAfter(hooks []hook, inside *level, lender *handle) {
	if len(hooks) == 0 {
		return
	}
	var lent *loan
	if lender != nil {
		lent = lender.lend()
		defer lender.recall(lent)
	}
	done := make(chan struct{})
	var runFrom func(next int)
	runFrom = func(next int) {
		defer func() {
			if next < len(hooks) {
				go runFrom(next + 1) // after runtime.Goexit
			} else {
				close(done)
			}
		}()
		for ; next < len(hooks); next++ {
			h := hooks[next]
			h.ctx = lent.offer(h.ctx)
			h.run(g.logger, inside)
		}
	}
	go runFrom(0)

	start := time.Now()
	await(done, func() bool {
		if lent != nil && time.Since(start) > lenderPatience && g.primary.Pool.Stats().Waiting > 0 {
			lender.forfeit(lent)
		}
		return g.outOfSlots(".runAfter.", start) || g.waitsForHandle(".runAfter.", start)
	})
}

// runAfterUnlocked is runAfter for a level of [Transaction], which waits for the callbacks itself.
// So they need not run under the handle's lock, and a stand-in lends them its connection.
func (l *level) runAfterUnlocked(hooks []hook, inside *level, lender *handle) {
	g := l.tx.guard
	standIn := &handle{guard: g, checkout: checkout{sole: true}}
	standIn.slots, standIn.oneSlot[0].pool = standIn.oneSlot[:], g.primary.Pool
	if lender != nil {
		from := &lender.slots[0]
		standIn.slots[0].active, standIn.slots[0].loan, from.active, from.loan = from.active, from.loan, nil, nil
	}
	l.handedBack.Go(func() {
		g.runAfter(hooks, inside, standIn)
		standIn.putAway()
	})
}

// runBeforeCommit runs the BeforeCommit callbacks, and those that they register, up to the first
// that fails.
func (l *level) runBeforeCommit(ctx context.Context, hooks []hook) error {
	for ; len(hooks) > 0; hooks = l.tx.takeBeforeHooks(l) {
		for _, h := range hooks {
			values := valuesContext{ctx, context.WithoutCancel(h.ctx)}
			if err := h.before(callbackContext(values, l)); err != nil {
				return err
			}
		}
	}
	return nil
}

// awaitBeforeCommit is runBeforeCommit for a caller inside Commit. A panic becomes an error.
func (l *level) awaitBeforeCommit() error {
	hooks := l.tx.takeBeforeHooks(l)
	if len(hooks) == 0 {
		return nil
	}
	g := l.tx.guard
	g.committers.Add(1)
	defer g.committers.Add(-1)
	ctx, cancel := context.WithCancelCause(l.ctx)
	defer cancel(nil)

	err, done := errHookExited, make(chan struct{})
	go func() {
		defer close(done)
		defer func() {
			if p := recover(); p != nil {
				err = fmt.Errorf("txguard: a BeforeCommit callback panicked: %v\n%s", p, debug.Stack())
			}
		}()
		err = l.runBeforeCommit(ctx, hooks)
	}()
	start := time.Now()
	finished := await(done, func() bool {
		if g.committers.Load() >= g.handleCount.Load() && g.outOfSlots(".awaitBeforeCommit.", start) {
			cancel(errNoSlotForHook)
		}
		return g.waitsForHandle(".awaitBeforeCommit.", start)
	})
	if !finished {
		return errHookBlocked
	}
	if err != nil && errors.Is(context.Cause(ctx), errNoSlotForHook) {
		return fmt.Errorf("%w: %w", errNoSlotForHook, err)
	}
	return withoutBadConn(err)
}

// valuesContext is a ctx with the values of another.
type valuesContext struct {
	context.Context
	values context.Context
}

func (c valuesContext) Value(key any) any { return c.values.Value(key) }

// await waits until done is closed or giveUp, which it asks ever less often, says so. It reports
// whether done was closed.
func await(done <-chan struct{}, giveUp func() bool) bool {
	const longest = time.Second / 4
	pause := time.Millisecond
	timer := time.NewTimer(pause)
	defer timer.Stop()
	for {
		select {
		case <-done:
			return true
		case <-timer.C:
		}
		if giveUp() {
			return false
		}
		pause = min(2*pause, longest)
		timer.Reset(pause)
	}
}

// outOfSlots reports whether database/sql keeps a callback, run by the named function, waiting
// because all handles are in use. A driver is told neither the limit nor of the wait, so this looks
// at the goroutines' stacks. Until a second has passed since
// the given start, it takes a DB that has had more handles than it has now to have room. After
// that, any goroutine that waits may be one that the callback started.
func (g *connector) outOfSlots(runner string, since time.Time) bool {
	overdue := time.Since(since) > time.Second
	if overdue {
		runner = ""
	}
	full := func() bool {
		allBusy, atPeak := g.handleUse()
		return allBusy && (atPeak || overdue)
	}
	return g.db.Load() == nil && full() && g.slotLooks.ask(sqldb.WaitsForSlot, runner) && g.db.Load() == nil && full()
}

// waitsForHandle reports whether a callback, run by the named function for over a second, waits for
// the lock that database/sql holds on a handle during Commit.
func (g *connector) waitsForHandle(runner string, since time.Time) bool {
	return time.Since(since) > time.Second && g.lockLooks.ask(sqldb.WaitsForConn, runner)
}

// looks rations one question about the goroutines' stacks to a twentieth of the time.
type looks struct {
	mu   sync.Mutex
	next time.Time // guarded by mu
}

// ask returns the answer, or false if it is too soon to ask.
func (l *looks) ask(question func(under string) bool, runner string) bool {
	if !l.mu.TryLock() {
		return false
	}
	defer l.mu.Unlock()
	start := time.Now()
	if start.Before(l.next) {
		return false
	}
	answer := question(runner)
	l.next = start.Add(20 * time.Since(start))
	return answer
}
