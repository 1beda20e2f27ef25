package txguard

import (
	"context"
	"database/sql/driver"

	"github.com/txguard/txguard/internal/classify"
	"github.com/txguard/txguard/internal/dialect"
	"github.com/txguard/txguard/internal/server"
)

// Most statements only read or write rows, and have nothing to be refused, routed, linted or sent
// ahead of them. Those skip [handle.run], and need no [call] unless they fail or leave rows to
// follow. A round trip leaves the processor's caches cold, so what counts is how much code a
// statement passes through.

// A statement is one of the app's, and then its reply. It stays on the stack.
type statement struct {
	dialect.Request
	op op
	// ofStmt is set if the app is running a [stmt], which brings its class.
	ofStmt bool
	// held, if not nil, is in use until the rows are closed.
	held *server.Statement
}

// plainWrite reports whether the statement is known to write rows and do nothing else.
func (s *statement) plainWrite() bool {
	return s.Class.Kind == classify.Other && s.Class.Flags == classify.Writes
}

// do classifies s and runs it.
func (h *handle) do(ctx context.Context, s *statement) error {
	switch known := h.known; {
	case h.guard.hidden.Load() != nil:
		s.Class, _ = h.guard.classify(s.Query) // it may have been found to write since
	case s.ofStmt:
	case known != nil && known.text == s.Query:
		s.Class = known.class
	default:
		s.Class, h.known = h.guard.classify(s.Query)
	}
	if h.guard.linter != nil || (s.Class.Kind != classify.Read || s.Class.Flags != 0) && !s.plainWrite() {
		return h.doInFull(ctx, s)
	}
	if l := h.top(); l != nil {
		return h.doInside(ctx, s, l)
	}
	if h.guard.carried.Load() {
		if carrier := innermostCarrier(ctx); carrier != nil {
			if l := carrier.of(h.guard).current(); l != nil {
				if h.attach(l) != nil {
					return h.doInFull(ctx, s)
				}
				return h.doInside(ctx, s, l)
			}
		}
	}
	// Unless the handle has its connection, connect looks at ctx.
	if len(h.slots) > 1 || h.slots[0].active != nil && ctx.Err() != nil {
		return h.doInFull(ctx, s)
	}
	conn, err := h.connect(ctx, ctx, 0)
	if err != nil {
		return err
	}
	if !conn.Drained {
		return h.doInFull(ctx, s)
	}
	if err := conn.Convert(&s.Request); err != nil {
		return err
	}
	s.held, err = conn.Repeat(ctx, &s.Request, s.op == opPrepared)
	if err != nil || s.held != nil || s.WantRows && s.plainWrite() {
		return h.follow(ctx, ctx, s, nil, conn, err)
	}
	if !s.WantRows {
		if h.expose(); s.plainWrite() {
			h.guard.noteWrite(ctx, conn)
		}
	}
	return nil
}

// doInside runs a plain read or write that belongs to l.
func (h *handle) doInside(ctx context.Context, s *statement, l *level) error {
	t, writes := l.tx, s.plainWrite()
	if ctx.Err() != nil || t.sandbox || !t.turn.TryLock() {
		return h.doInFull(ctx, s)
	}
	if t.rows != nil || t.replica != nil || writes && (!l.wrote || l.refusesWrites) || !t.isReady(l) || !t.conn.Drained {
		t.turn.Unlock()
		return h.doInFull(ctx, s)
	}
	defer t.turn.Unlock()
	err := t.conn.Convert(&s.Request)
	if err != nil {
		return withoutBadConn(err)
	}
	if writes {
		t.noteWriter(ctx)
	}
	sendCtx := t.cover(ctx)
	if s.held, err = t.conn.Repeat(sendCtx, &s.Request, s.op == opPrepared); err != nil || s.WantRows {
		return h.follow(ctx, sendCtx, s, l, t.conn, err)
	}
	if h.expose(); writes {
		t.noteEffect(l)
	}
	t.uncover()
	return nil
}

// follow takes over from [server.Conn.Repeat] if that came to err, or left rows to be followed.
func (h *handle) follow(ctx, sendCtx context.Context, s *statement, l *level, conn *server.Conn, err error) error {
	c := h.start(ctx, s)
	c.level, c.conn, c.stmt = l, conn, s.held
	if c.plainRead = err == nil && !s.plainWrite(); c.plainRead {
		s.Rows = newRows(c)
		return nil
	}
	unproven := conn.Unproven
	conn.Unproven = false
	if err == driver.ErrSkip { // compared as database/sql compares it
		c.stmt, err = conn.DoPrepared(sendCtx, &c.Request, s.op == opPrepared)
	}
	if err != nil && unproven {
		err = c.sendAgain(nil, err)
	}
	return c.reply(s, c.sent(err))
}

// doInFull runs s without the shortcut.
func (h *handle) doInFull(ctx context.Context, s *statement) error {
	if !s.ofStmt && h.yield() {
		return driver.ErrSkip
	}
	c := h.start(ctx, s)
	c.WantRows = s.WantRows && !isControl(s.Class)
	return c.reply(s, h.run(c))
}
