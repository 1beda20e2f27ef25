package txguard

import (
	"context"
	"database/sql/driver"
	"sync"
	"sync/atomic"

	"github.com/txguard/txguard/internal/classify"
	"github.com/txguard/txguard/internal/server"
)

// A handle is the [driver.Conn] that database/sql pools. It is cheap: it takes a real connection
// when a statement needs one, and none at all to join a transaction.
//
// database/sql calls a handle, and its statements, rows and transactions, under one lock.
type handle struct {
	guard *connector
	// known, if not nil, is the text that the handle last found in the guard's cache.
	known *knownText
	// slots has one slot for each of the guard's servers.
	slots   []slot
	oneSlot [1]slot
	// keeper is set if the handle is in the guard's keepers.
	keeper bool
	// exposed is set once the app has had a result or a prepared statement from the handle, and
	// spent if no claim could make it safe to reuse; see claim.go.
	exposed, spent bool
	claim          claim
	// reserved, if not nil, is a connection to the primary that this checkout has not used yet.
	reserved *server.Conn
	// broken is set if the handle has lost a connection that its user may depend on.
	broken bool
	// parks is set if a slot may have a parked connection. Otherwise its user needs no lock to
	// know that none has.
	parks bool
	// spare, if not nil, is a zero call for the next statement. It starts as own.
	spare *call

	checkout

	idle atomic.Bool
	mu   sync.Mutex // guards the slots' parked connections

	own call
}

// checkout is the state of a handle between leaving database/sql's pool and coming back.
type checkout struct {
	// levels are those that began on the handle, innermost last. Closed ones may linger.
	levels []*level
	// joined is the latest transaction of another handle that this one has served.
	joined *transaction
	// stateful is set once a statement may have left something on the connection.
	stateful bool
	// suspect is set once a transaction was found open, which may mean that autocommit is off.
	suspect bool
	// yielded is set between the two steps of [handle.yield].
	yielded bool
	// sole is set in the stand-in that lends for a [Transaction], which is never a [sql.Conn].
	sole bool
}

var (
	_ driver.ConnBeginTx        = (*handle)(nil)
	_ driver.ConnPrepareContext = (*handle)(nil)
	_ driver.ExecerContext      = (*handle)(nil)
	_ driver.QueryerContext     = (*handle)(nil)
	_ driver.NamedValueChecker  = (*handle)(nil)
	_ driver.Pinger             = (*handle)(nil)
	_ driver.SessionResetter    = (*handle)(nil)
	_ driver.Validator          = (*handle)(nil)
)

// ExecContext implements [driver.ExecerContext].
func (h *handle) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	var s statement
	s.Query, s.Args = query, args
	err := h.do(ctx, &s)
	return s.Result, err
}

// QueryContext implements [driver.QueryerContext].
func (h *handle) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	var s statement
	s.Query, s.Args, s.WantRows = query, args, true
	err := h.do(ctx, &s)
	return s.Rows, err
}

// CheckNamedValue implements [driver.NamedValueChecker]. It leaves the argument to the real
// connection, which is not known yet.
func (h *handle) CheckNamedValue(*driver.NamedValue) error { return nil }

// Ping implements [driver.Pinger].
func (h *handle) Ping(ctx context.Context) error {
	if req, ok := ctx.Value(handshakeKey{}).(*handshake); ok {
		req.answer(ctx, h)
		return nil
	}
	return h.use(ctx, opAside, classify.Harmless, func(c *call) error {
		if pinger, ok := c.conn.Link.Conn().(driver.Pinger); ok {
			return pinger.Ping(ctx)
		}
		return nil
	})
}

// ResetSession implements [driver.SessionResetter]. The real connection is reset when it is used.
func (h *handle) ResetSession(ctx context.Context) error {
	if !h.idle.Load() && !h.checkIn() { // a wrapper hides IsValid
		return driver.ErrBadConn
	}
	h.idle.Store(false)
	if !h.guard.resets.Load() {
		h.guard.resets.Store(true)
	}
	if h.exposed && h.guard.adopted() && !h.suits(ctx) {
		return driver.ErrBadConn
	}
	return nil
}

// IsValid implements [driver.Validator]. database/sql calls it when the handle comes back.
func (h *handle) IsValid() bool {
	if !h.guard.validated.Load() {
		h.guard.validated.Store(true)
	}
	return h.checkIn()
}

// Close implements [driver.Conn].
func (h *handle) Close() error {
	h.checkIn()
	h.unpark()
	h.guard.forget(h)
	return nil
}

// checkIn ends a checkout, and reports whether the handle may have another.
func (h *handle) checkIn() bool {
	if h.top() != nil || h.suspect {
		h.endLeftovers()
	}
	reusable := !h.broken && !h.spent
	h.checkout = checkout{levels: h.levels}
	h.putAway()
	h.idle.Store(true)
	return reusable
}

// endLeftovers sees to it that no transaction stays open on the handle's connection.
func (h *handle) endLeftovers() {
	for l := h.top(); l != nil; l = h.top() {
		h.guard.logger.Warn("txguard: rolled back a transaction that was left open when its connection went " +
			"back to the pool; statements on a sql.DB do not share a connection, so use BeginTx or a sql.Conn")
		if l.lint != nil {
			l.lint.Abandoned("was still open when its connection went back to the pool")
		}
		_ = l.Rollback()
	}
	if conn := h.slots[0].active; h.suspect && conn != nil {
		ctx, cancel := context.WithTimeout(context.Background(), grace)
		defer cancel()
		if hasTransaction(ctx, conn) {
			conn.Hangup()
		}
	}
}

// top returns the innermost level that began on h and that its owner has not ended, or nil.
func (h *handle) top() *level {
	for n := len(h.levels); n > 0; n-- {
		if l := h.levels[n-1]; !l.closed.Load() {
			return l
		}
		h.levels[n-1], h.levels = nil, h.levels[:n-1]
	}
	return nil
}

// levelFor returns the level to which a statement with ctx belongs, or nil outside a transaction.
func (h *handle) levelFor(ctx context.Context) (*level, error) {
	if l := h.top(); l != nil {
		return l, nil
	}
	l := carrierFor(ctx, h.guard).current()
	if l == nil {
		return nil, nil
	}
	return l, h.join(l)
}

// join readies h, which has no level of its own, to serve l's transaction.
func (h *handle) join(l *level) error {
	if err := l.tx.usable(l); err != nil && l.openDepth() == 0 {
		return err
	}
	return h.attach(l)
}

// attach is join for a level that may have ended.
func (h *handle) attach(l *level) error {
	for i := range h.slots {
		if h.slots[i].active != nil {
			return errOtherConn
		}
	}
	h.joined = l.tx
	h.unreserve()
	return nil
}
