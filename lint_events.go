package txguard

import (
	"database/sql/driver"
	"errors"
	"strings"

	"github.com/txguard/txguard/internal/classify"
	"github.com/txguard/txguard/internal/dialect"
	"github.com/txguard/txguard/internal/lint"
)

// These functions tell the linter what happens. Each is called only in lint mode, and those that
// wait for findings to be delivered only without a transaction's turn.

// runLinted is [handle.dispatch] under the linter's eye.
func (h *handle) runLinted(c *call) error {
	linter := h.guard.linter
	var tx *lint.Tx
	if c.level != nil && !c.standalone {
		tx = c.level.head.lint
	}
	if isControl(c.Class) {
		err := h.dispatch(c)
		if err == nil && c.level != nil && c.level.head.lint != nil {
			lintSavepointText(c.level.head.lint, c.Class)
		}
		return err
	}
	ctx := c.ctx // whoever reads c's rows ahead may replace it
	c.lint = linter.Start(lint.Statement{Context: lintContext(ctx), Tx: tx, Query: c.Query, Class: c.Class})
	defer c.lint.Returned()
	err := h.dispatch(c)
	if errors.Is(err, errWouldCommit) {
		c.lint.Commits(true)
	}
	linter.Await(ctx)
	return err
}

func lintSavepointText(tx *lint.Tx, class classify.Statement) {
	mark := lint.Mark{Name: strings.Clone(class.Name)}
	if class.Kind == classify.Release || class.Kind == classify.RollbackTo {
		tx.Unwind(mark, class.Kind == classify.Release)
	}
	if class.Kind == classify.Savepoint || class.Kind == classify.RollbackTo {
		tx.Savepoint(mark)
	}
}

// lintSent is called when the server has answered c.
func (c *call) lintSent(err error) {
	if err == nil || dialect.FaultOf(c.handle.guard.dialect, err).Has(dialect.Deadlock) {
		c.Result = c.lint.Ran(c.conn.Lint, c.Args, c.Result)
	}
}

// nextLinted is [rows.Next] under the linter's eye. row returns the values that next has fetched.
func (r *rows) nextLinted(next func() error, row func() []driver.Value) error {
	r.lint.Resumed()
	defer r.lint.Returned()
	if turn := r.turn.Load(); turn != nil {
		turn.Lock()
		defer turn.Unlock()
	}
	err := next()
	if err == nil && r.lint.WantsRows() {
		r.lint.Row(r.Columns, row())
	}
	return err
}

// lintOpened is called when l has begun.
func (l *level) lintOpened(b beginning) {
	linter := l.tx.guard.linter
	switch {
	case l.isBase():
	case l.outermost():
		l.lint = linter.Begin(lint.Begin{
			Context: lintContext(b.ctx), Isolation: b.isolation, Ending: l.cancelled,
			Managed: b.origin == byTransaction, Midway: b.origin == byScript,
		})
		linter.Await(b.ctx)
	default:
		l.head.lint.Savepoint(lint.Mark{Level: l.began})
	}
}

// lintEnded is called when l has ended on the server, before its callbacks run.
func (l *level) lintEnded(committed bool) {
	if l.outermost() {
		l.lint.End(committed)
	} else {
		l.head.lint.Unwind(lint.Mark{Level: l.began}, committed)
	}
}

// lintReleased is called, in lint mode or not, when the server no longer has t.
func (t *transaction) lintReleased() {
	if t.root.lint != nil {
		t.root.lint.Released()
	}
}

// lintFinishing is called when the owner of the outermost level l asks to end it. The function
// that it returns is called afterwards.
func (l *level) lintFinishing() (finished func()) {
	l.lint.Finishing()
	return func() {
		l.lint.End(false) // if something else has ended the level
		l.tx.guard.linter.Await(l.ctx)
	}
}

// reportLockOutsideTx is also called with lint mode off, for the [Warn] policy.
func (g *connector) reportLockOutsideTx(c *call) {
	if g.reporter != nil {
		g.reporter.Report(lint.LockOutsideTx, "locking read outside a transaction: the lock ends with the statement",
			c.Query, silencedIn(c.ctx))
		g.reporter.Await(c.ctx)
	}
}
