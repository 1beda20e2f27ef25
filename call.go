package txguard

import (
	"context"
	"database/sql/driver"
	"errors"
	"strings"

	"github.com/txguard/txguard/internal/classify"
	"github.com/txguard/txguard/internal/dialect"
	"github.com/txguard/txguard/internal/inquiry"
	"github.com/txguard/txguard/internal/lint"
	"github.com/txguard/txguard/internal/server"
)

// op says what a call does with its connection.
type op uint8

const (
	// opDirect and opPrepared run a statement, which the app did or did not prepare.
	opDirect op = iota
	opPrepared
	// opPrepare only prepares it.
	opPrepare
	// opRaw calls the app's function, which counts as a write.
	opRaw
	// opAside calls a function of ours, which needs neither BEGIN nor a savepoint.
	opAside
)

// A call is one use of a connection: it starts in [handle.run], or on the way in [handle.do], and
// once it has been sent ends in [call.finish], at once or when its rows are closed.
type call struct {
	dialect.Request
	ctx    context.Context
	op     op
	use    func(*call) error // for opRaw and opAside
	handle *handle

	// level is nil outside a transaction.
	level *level
	conn  *server.Conn
	// stmt, if not nil, is in use until the call finishes.
	stmt *server.Statement
	// visit is not nil while the call is on a replica.
	visit *visit
	// numInput is the reply to opPrepare.
	numInput int
	// watched is set if the statement may end the transaction, and that must be checked.
	// Something that it might then have rolled back is atStake.
	watched, atStake bool
	// queued is set if the statement only joins the link's queue, to be sent with the next.
	queued bool
	// standalone is set if only a sandbox gives the call its level, and shielded if it also has a
	// savepoint of its own.
	standalone, shielded bool
	// hasRows is set once [rows] have taken the call over, and plainRead if it is a read that took the
	// shortcut, and so has only to let go unless they fail.
	hasRows, plainRead bool
	// lint is nil unless lint mode is on.
	lint *lint.Run
}

// runs reports whether the call runs the app's SQL or code.
func (c *call) runs() bool { return c.op != opPrepare && c.op != opAside }

// mayWrite reports whether the call may change data.
func (c *call) mayWrite() bool {
	return c.runs() && (c.Class.Kind == classify.Other || c.Class.Kind == classify.Script) &&
		!c.Class.Has(classify.Harmless|classify.Empty)
}

// start returns the call for one of the app's statements. [call.reply] must follow.
func (h *handle) start(ctx context.Context, s *statement) *call {
	c := h.spare
	if h.spare = nil; c == nil {
		c = new(call)
	}
	c.Request, c.ctx, c.op, c.handle = s.Request, ctx, s.op, h
	return c
}

// reply gives s what the app gets of a call that came to err, which it returns.
func (c *call) reply(s *statement, err error) error {
	switch {
	case err != nil:
		s.Result, s.Rows = nil, nil
	case s.WantRows:
		if s.Rows = c.Rows; s.Rows == nil {
			s.Rows = noRows{}
		}
	default:
		if s.Result = c.Result; s.Result == nil {
			s.Result = noResult{}
		}
		c.handle.expose()
	}
	if !c.hasRows {
		c.recycle()
	}
	return err
}

// recycle gives a call that is over to its handle, whose lock the caller holds.
func (c *call) recycle() {
	c.handle.spare = c
	*c = call{}
}

// use calls fn with a connection to the primary, inside ctx's transaction if there is one.
func (h *handle) use(ctx context.Context, op op, flags classify.Flags, fn func(*call) error) error {
	return h.run(&call{ctx: ctx, op: op, use: fn, handle: h, Request: dialect.Request{Class: classify.Statement{Flags: flags}}})
}

// run runs c where it belongs.
func (h *handle) run(c *call) (err error) {
	// In this order, or a ctx that ends in between would reach the level around its own.
	c.level, err = h.levelFor(c.ctx)
	if err = orElse(c.ctx.Err(), err); err != nil {
		return err
	}
	if c.level != nil && c.level.tx.sandbox {
		c.standalone = h.standsAlone(carrierFor(c.ctx, h.guard), c.level)
	}
	if c.Class.Has(classify.Empty) {
		if in := inquiry.Of(c.ctx); in != nil {
			return h.answer(c, in)
		}
	}
	if h.guard.linter != nil && c.runs() {
		return h.runLinted(c)
	}
	return h.dispatch(c)
}

func (h *handle) dispatch(c *call) error {
	switch {
	case c.runs() && isControl(c.Class):
		return h.control(c)
	case c.standalone:
		if err := h.guard.admitOutside(c); err != nil {
			return err
		}
		return c.level.tx.run(c)
	case c.level != nil:
		return c.level.tx.run(c)
	}
	return h.runOutside(c)
}

// runOutside runs a call that has no transaction.
func (h *handle) runOutside(c *call) (err error) {
	// The connection's quoting mode seldom matters, so most refusals need no connection.
	needsMode := c.Class.Has(classify.ModeDependent)
	if !needsMode {
		if err := h.guard.admitOutside(c); err != nil {
			return err
		}
		if c.Class.Kind == classify.Read && len(h.slots) > 1 {
			if served, err := h.readFromReplica(c); served {
				return err
			}
		}
	}
	if c.conn, err = h.connect(c.ctx, c.ctx, 0); err != nil {
		return err
	}
	if needsMode {
		if err := c.classifyInMode(); err != nil {
			return err
		}
		if err := h.guard.admitOutside(c); err != nil {
			return err
		}
	}
	if err := c.conn.Convert(&c.Request); err != nil {
		return err
	}
	h.stateful = h.stateful || c.runs() && c.Class.Has(classify.Opaque|classify.MayCommit)
	return c.sent(c.send(nil))
}

// admitOutside applies the rules for statements outside a transaction.
func (g *connector) admitOutside(c *call) error {
	switch {
	case !c.runs():
	case c.Class.Has(classify.NoAutocommit):
		return errNoAutocommit
	case c.Class.Kind != classify.Lock:
	case g.cfg.LockOutsideTx == Reject:
		g.counters.locksOutsideTx.Add(1)
		g.reportLockOutsideTx(c)
		return errLockOutsideTx
	case g.cfg.LockOutsideTx == Warn:
		g.counters.locksOutsideTx.Add(1)
		g.reportLockOutsideTx(c)
	}
	return nil
}

// send sends commands and then the call.
func (c *call) send(commands []string) error {
	unproven := c.conn.Unproven
	c.conn.Unproven = false
	err := c.sendOnce(commands)
	if err != nil && unproven {
		return c.sendAgain(commands, err)
	}
	return err
}

// sendAgain tries a new connection if err says that c's died in the pool and nothing was sent, as
// database/sql would for a statement or a BEGIN.
func (c *call) sendAgain(commands []string, err error) error {
	// The function given to Raw never runs twice, but it comes after the commands.
	if _, ofCommand := driverError(err); !c.foundDead(err) || c.op == opRaw && !ofCommand {
		return err
	}
	if err := c.conn.Redial(c.ctx); err != nil {
		return err
	}
	return c.sendOnce(commands)
}

// foundDead reports whether err says that c's connection did not work, and nothing was sent.
func (c *call) foundDead(err error) bool {
	return errors.Is(err, driver.ErrBadConn) && c.ctx.Err() == nil
}

func (c *call) sendOnce(commands []string) (err error) {
	link := c.conn.Link
	c.conn.Drained = false
	for _, command := range commands {
		link.Queue(command)
	}
	if c.watched {
		if err := link.Watch(c.ctx, c.atStake && !c.level.tx.managed()); err != nil {
			return &dialect.CommandError{Err: err}
		}
	}
	if c.queued {
		link.Queue(strings.Clone(c.Query))
		return nil
	}
	switch c.op {
	case opDirect, opPrepared:
		ctx := c.ctx
		if c.level != nil {
			ctx = c.level.tx.cover(ctx)
		}
		c.stmt, err = c.conn.Do(ctx, &c.Request, c.op == opPrepared)
		c.conn.Drained = err == nil
	case opPrepare:
		c.numInput, err = c.conn.Prepare(c.ctx, &c.Request)
	case opRaw, opAside:
		err = c.use(c)
	}
	if c.lint != nil {
		c.lintSent(err)
	}
	return err
}

// sent finishes a call that was answered with err, or leaves that to its rows.
func (c *call) sent(err error) error {
	l := c.level
	// The app's savepoint counts: if it were lost, its name could come to mean an older one.
	hasEffect := c.mayWrite() || c.runs() && (c.Class.Kind == classify.Lock || c.Class.Kind == classify.Savepoint)
	// A single statement that fails leaves nothing behind.
	if l != nil && hasEffect && (err == nil || c.Class.Has(classify.Multi|classify.MayCommit)) {
		l.tx.noteEffect(l)
	}
	switch {
	case err != nil || !c.WantRows:
		return c.finish(err)
	case l != nil:
		c.Rows = newRows(c)
	case c.Class.Kind != classify.Read || c.stmt != nil || c.lint != nil && c.lint.WantsRows():
		c.noteWrite()
		c.Rows = newRows(c)
	}
	return nil // a plain read has nothing to finish, and keeps the driver's own rows
}

// finish ends a call that was sent, and whose rows are closed. It returns the error for the app.
// Inside a transaction the caller has the turn.
func (c *call) finish(err error) error {
	c.letGo()
	onReplica := c.visit != nil
	if onReplica {
		err = c.leaveReplica(err)
	}
	if c.shielded {
		return c.level.tx.finishShielded(c, err)
	}
	if c.level != nil {
		return c.level.tx.finish(c, err)
	}
	err, _ = driverError(err)
	g := c.handle.guard
	c.noteWrite()
	if err != nil {
		if !onReplica {
			g.count(err)
		}
		if c.unsent(err) {
			return c.ctx.Err()
		}
	}
	if c.runs() && (c.Class.Kind == classify.Script || c.Class.Has(classify.MayCommit)) {
		c.handle.adoptTransaction(c, err)
	}
	return err
}

// letGo ends the use of c's prepared statement and of its transaction's lookout.
func (c *call) letGo() {
	if c.stmt != nil {
		c.conn.Release(c.stmt)
		c.stmt = nil
	}
	if c.level != nil {
		c.level.tx.uncover()
	}
}

// unsent reports whether err is pgx's way to say that ctx was done before anything was sent.
func (c *call) unsent(err error) bool {
	return errors.Is(err, driver.ErrBadConn) && c.ctx.Err() != nil && c.conn.Alive()
}

// noResult is the result of transaction control that was not sent as written.
type noResult struct{}

func (noResult) LastInsertId() (int64, error) { return 0, nil }
func (noResult) RowsAffected() (int64, error) { return 0, nil }
