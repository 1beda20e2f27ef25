package txguard

import (
	"context"
	"database/sql/driver"

	"github.com/txguard/txguard/internal/classify"
	"github.com/txguard/txguard/internal/server"
)

// Most statements only read or write rows, and have nothing to be refused, routed, linted or sent
// ahead of them. Those skip [handle.run], and need no [call] unless they fail or leave rows to
// follow. A round trip leaves the processor's caches cold, so what counts is how many functions a
// statement passes through.

// do runs a statement, which the app may have prepared as s, and returns its rows or its result.
func (h *handle) do(ctx context.Context, query string, args []driver.NamedValue, s *stmt, wantRows bool) (
	result driver.Result, rows driver.Rows, err error,
) {
	op, class := opDirect, classify.Statement{}
	if s != nil {
		op, class = s.op, s.class
	}
	if s == nil || h.guard.hidden.Load() != nil {
		class = h.guard.classify(query)
	}
	writes := class.Kind == classify.Other && class.Flags == classify.Writes
	var conn *server.Conn
	var l *level
	if writes || class.Kind == classify.Read && class.Flags == 0 {
		if conn, l, err = h.shortcut(ctx, writes); err != nil {
			return nil, nil, err
		}
	}
	if conn == nil {
		if s == nil && h.yield() {
			return nil, nil, driver.ErrSkip
		}
		c := h.start(ctx, query, args, class, op, wantRows && !isControl(class))
		return c.reply(h.run(c), wantRows)
	}

	sendCtx := ctx
	if l != nil {
		defer l.tx.turn.Unlock()
	}
	if args, err = conn.Convert(args); err != nil {
		if l != nil {
			err = withoutBadConn(err)
		}
		return nil, nil, err
	}
	if l != nil {
		if writes {
			l.tx.noteWriter(ctx)
		}
		sendCtx = l.tx.cover(ctx)
	}
	unproven := conn.Unproven
	conn.Unproven = false
	switch {
	case op == opPrepared || conn.PrefersPrepared(args):
		err = driver.ErrSkip
	case wantRows:
		rows, err = conn.Queryer.QueryContext(sendCtx, query, args)
	default:
		result, err = conn.Execer.ExecContext(sendCtx, query, args)
	}
	var held *server.Statement
	if err == driver.ErrSkip { // compared as database/sql compares it
		result, rows, held, err = conn.Repeat(sendCtx, query, args, wantRows)
	}
	switch {
	case err != nil || wantRows && (writes || l != nil || held != nil):
	case wantRows:
		return nil, rows, nil
	case l == nil:
		if h.expose(); writes {
			h.guard.noteWrite(ctx, conn)
		}
		return result, nil, nil
	default:
		if h.expose(); writes {
			l.tx.noteEffect(l)
		}
		l.tx.uncover()
		return result, nil, nil
	}

	c := h.start(ctx, query, args, class, op, wantRows)
	c.level, c.conn, c.Rows, c.stmt = l, conn, rows, held
	if c.plainRead = err == nil && !writes && held == nil; c.plainRead {
		l.tx.rows = newRows(c)
		return nil, l.tx.rows, nil
	}
	if err == driver.ErrSkip {
		c.stmt, err = conn.DoPrepared(sendCtx, &c.Request, op == opPrepared)
	}
	if err != nil && unproven {
		err = c.sendAgain(nil, err)
	}
	return c.reply(c.sent(err), wantRows)
}

// shortcut returns the connection on which a plain read or write with ctx may be sent at once, or
// nil. If it returns a level too, it has taken that transaction's turn.
func (h *handle) shortcut(ctx context.Context, writes bool) (*server.Conn, *level, error) {
	if h.guard.linter != nil {
		return nil, nil, nil
	}
	l := h.top()
	if l == nil {
		if carrier := innermostCarrier(ctx); carrier != nil {
			if l = carrier.of(h.guard).current(); l != nil && h.attach(l) != nil {
				return nil, nil, nil
			}
		}
	}
	switch {
	case ctx.Err() != nil || l == nil && len(h.slots) > 1:
		return nil, nil, nil
	case l == nil:
		conn, err := h.connect(ctx, ctx, 0)
		if err != nil || !conn.Drained {
			return nil, nil, err
		}
		return conn, nil, nil
	}
	t := l.tx
	if t.sandbox || !t.turn.TryLock() {
		return nil, nil, nil
	}
	if t.rows == nil && t.replica == nil && (!writes || l.wrote && !l.refusesWrites) && t.isReady(l) && t.conn.Drained {
		return t.conn, l, nil
	}
	t.turn.Unlock()
	return nil, nil, nil
}
