package txguard

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"strings"
	"time"

	"github.com/txguard/txguard/internal/classify"
	"github.com/txguard/txguard/internal/dialect"
)

// A stmt is a statement that the app prepared. It belongs to no connection: each execution is
// guarded, routed and joined like any other, and prepared on the connection that it comes to.
type stmt struct {
	handle   *handle
	text     string
	class    classify.Statement
	numInput int
	op       op
	// joined, if not nil, is the level of another handle in which the statement was prepared.
	joined *level
}

var (
	_ driver.StmtExecContext  = (*stmt)(nil)
	_ driver.StmtQueryContext = (*stmt)(nil)
)

var errNoContext = errors.New("txguard: a wrapper called Stmt.Exec or Stmt.Query, which cannot carry " +
	"a transaction; it must use ExecContext and QueryContext")

// Prepare implements [driver.Conn].
func (h *handle) Prepare(query string) (driver.Stmt, error) {
	return h.PrepareContext(context.Background(), query)
}

// PrepareContext implements [driver.ConnPrepareContext].
func (h *handle) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	s := &stmt{handle: h, text: strings.Clone(query), numInput: -1, op: opDirect}
	s.class, _ = h.guard.classify(s.text)
	yielded := h.yielded
	h.yield()
	h.yielded = false
	c := &call{ctx: ctx, op: opPrepare, handle: h, Request: dialect.Request{Query: query, Class: s.class}}
	if !yielded && !isControl(c.Class) {
		if err := h.run(c); err != nil {
			return nil, err
		}
		s.numInput, s.op = c.numInput, opPrepared
		h.guard.prepared.Add(s.text, 1)
		if h.top() == nil {
			s.joined = c.level
		}
	}
	h.expose()
	return s, nil
}

func (s *stmt) NumInput() int { return s.numInput }

func (s *stmt) Exec([]driver.Value) (driver.Result, error) { return nil, errNoContext }
func (s *stmt) Query([]driver.Value) (driver.Rows, error)  { return nil, errNoContext }

func (s *stmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	var run statement
	err := s.do(ctx, args, &run)
	return run.Result, err
}

func (s *stmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	var run statement
	run.WantRows = true
	err := s.do(ctx, args, &run)
	return run.Rows, err
}

func (s *stmt) do(ctx context.Context, args []driver.NamedValue, run *statement) error {
	run.Query, run.Args, run.Class, run.op, run.ofStmt = s.text, args, s.class, s.op, true
	return s.handle.do(ctx, run)
}

// Close closes the statement on the connection that its handle is using or has joined, if there is
// one. Other connections drop it when they are next used, or if they keep it, need the room.
func (s *stmt) Close() error {
	if s.op != opPrepared {
		return nil
	}
	h := s.handle
	h.guard.prepared.Add(s.text, -1)
	if l := cmp.Or(h.top(), s.joined); l != nil {
		return l.unprepare(h, s.text)
	}
	var err error
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, slot := range h.slots {
		if slot.active != nil {
			err = join(err, slot.active.Unprepare(s.text))
		} else if slot.parked != nil {
			err = join(err, slot.parked.Unprepare(s.text))
		}
	}
	return err
}

// unprepare closes a statement on l's connection if that is free. A driver may report a failure
// only now, as lib/pq does for COPY.
func (l *level) unprepare(h *handle, text string) error {
	t := l.tx
	if !t.turn.TryLock() {
		return nil
	}
	defer t.turn.Unlock()
	if t.rows != nil || t.usable(t.root) != nil {
		return nil
	}
	c := call{ctx: context.Background(), op: opAside, handle: h, level: l, conn: t.conn}
	return t.finish(&c, t.conn.Unprepare(text))
}

// yieldTime is long enough for a goroutine that wants a mutex to be handed it next.
const yieldTime = 10 * time.Millisecond

// yield deals with a statement that comes after the ctx of the handle's innermost [sql.Tx] was
// cancelled and before database/sql has rolled that back. It may be the cancelled level's, and
// must fail; or on a [sql.Conn] it may be the outer level's, and must run. They look the same.
//
// But database/sql's rollback waits for the level's own statements, and otherwise only for the
// handle's lock. So yield reports that the caller should answer [driver.ErrSkip], which makes
// database/sql unlock the handle twice on the way to preparing and running the statement. If the
// rollback has got in by then, the statement is the outer level's. If not, it fails.
func (h *handle) yield() bool {
	l := h.top()
	if l == nil || !l.cancelled() {
		return false
	}
	for l.origin == byText && l.parent != nil {
		l = l.parent
	}
	if l.origin != byBeginTx {
		return false
	}
	time.Sleep(yieldTime)
	h.yielded = true
	return true
}
