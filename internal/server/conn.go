package server

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"

	"github.com/txguard/txguard/internal/classify"
	"github.com/txguard/txguard/internal/dialect"
	"github.com/txguard/txguard/internal/lint"
	"github.com/txguard/txguard/internal/replica"
)

// Conn is a slot in a server's pool, and the connection in it. One goroutine uses it at a time.
type Conn struct {
	Server *Server
	// Link is nil while the slot is empty.
	Link dialect.Link
	// Abilities are those of Link.
	Abilities dialect.Abilities
	// Identity, once known, says which replica the connection reaches.
	Identity *replica.Identity
	// Session is set once a statement has left state on the connection.
	Session bool
	// Unproven is set from when the connection leaves the pool until it is first used. It may
	// have died meanwhile, and nobody would notice if it were replaced.
	Unproven bool
	// Drained is set while Link is known to have no command queued.
	Drained bool
	// Lint is nil unless lint mode is on.
	Lint *lint.Session

	dialled    time.Time
	statements statementCache
	// Each of these is the driver's connection, or nil if that lacks the method.
	execer    driver.ExecerContext
	queryer   driver.QueryerContext
	checker   driver.NamedValueChecker
	resetter  driver.SessionResetter
	validator driver.Validator
}

// Empty implements [pool.Slot].
func (c *Conn) Empty() bool { return c.Link == nil }

// Dialled implements [pool.Slot].
func (c *Conn) Dialled() time.Time { return c.dialled }

// Hangup implements [pool.Slot].
func (c *Conn) Hangup() {
	if c.Link != nil {
		c.forgetStatements()
		_ = c.Link.Conn().Close()
	}
	*c = Conn{Server: c.Server}
}

// Ready resets a connection that has been idle, and dials if there is none that works.
func (c *Conn) Ready(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err // a driver would take a good connection for a bad one
	}
	if c.Link == nil {
		return c.Redial(ctx)
	}
	if c.statements.lru != nil && !c.keepsStatements() {
		c.dropClosed()
	}
	if c.resetter != nil {
		if err := c.resetter.ResetSession(ctx); err != nil && errors.Is(err, driver.ErrBadConn) {
			return c.Redial(ctx)
		}
	}
	c.Unproven = true
	return nil
}

// Redial replaces the connection. After an error the slot is empty.
func (c *Conn) Redial(ctx context.Context) error {
	c.Hangup()
	link, err := c.Server.dial(ctx)
	if err != nil {
		return err
	}
	c.Link, c.Abilities, c.dialled = link, link.Abilities(), time.Now()
	c.execer, _ = link.Conn().(driver.ExecerContext)
	c.queryer, _ = link.Conn().(driver.QueryerContext)
	c.checker, _ = link.Conn().(driver.NamedValueChecker)
	c.resetter, _ = link.Conn().(driver.SessionResetter)
	c.validator, _ = link.Conn().(driver.Validator)
	if dialled := c.Server.options.Dialled; dialled != nil {
		dialled(ctx, c)
	}
	return nil
}

// Alive reports, without I/O, whether the connection may still work.
func (c *Conn) Alive() bool { return c.Link != nil && c.Link.Alive() }

// VettedWhenReady reports whether [Conn.Ready] will find all that [Conn.Vet] would.
func (c *Conn) VettedWhenReady() bool { return c.validator == nil && c.resetter != nil }

// Vet closes the connection unless it is fit for another user.
func (c *Conn) Vet() {
	if c.validator != nil && !c.validator.IsValid() || c.validator == nil && !c.Alive() { // a link knows no more than a validator
		c.Hangup()
	}
}

// Convert puts req's arguments in the form that the driver takes, as database/sql would have if the
// connection had been known then.
func (c *Conn) Convert(req *dialect.Request) error {
	if c.Abilities.TakesAnyArgument {
		return nil
	}
	return c.convert(req)
}

func (c *Conn) convert(req *dialect.Request) error {
	n := 0
	for i := range req.Args {
		arg := &req.Args[n]
		if n < i {
			*arg = req.Args[i]
		}
		arg.Ordinal = n + 1
		err := driver.ErrSkip
		if c.checker != nil {
			err = c.checker.CheckNamedValue(arg)
		}
		if err == driver.ErrSkip { // compared as database/sql compares it
			arg.Value, err = driver.DefaultParameterConverter.ConvertValue(arg.Value)
		}
		if err == nil {
			n++
		} else if !errors.Is(err, driver.ErrRemoveArgument) {
			return conversionError(arg, err)
		}
	}
	req.Args = req.Args[:n]
	return nil
}

func conversionError(arg *driver.NamedValue, err error) error {
	if arg.Name != "" {
		return fmt.Errorf("sql: converting argument with name %q type: %w", arg.Name, err)
	}
	return fmt.Errorf("sql: converting argument $%d type: %w", arg.Ordinal, err)
}

// Do runs req, as a prepared statement if prepared is set or the driver asks for one. If it
// returns a statement, the caller releases it once the rows are closed.
func (c *Conn) Do(ctx context.Context, req *dialect.Request, prepared bool) (*Statement, error) {
	if req.Class.Has(classify.Session | classify.Schema) {
		// A prepared statement keeps the database, the sql_mode and the tables of its time.
		c.DropStatements()
		c.Session = c.Session || req.Class.Has(classify.Session)
	}
	if !prepared && (!c.PrefersPrepared(req.Args) || req.Class.Flags&^(classify.Writes|classify.HasLockClause) != 0) {
		if err := c.Link.Do(ctx, req); err != driver.ErrSkip { // as above
			return nil, err
		}
	}
	return c.DoPrepared(ctx, req, prepared)
}

// Repeat is Do for a plain read or write on a connection that is drained, and does without the link.
// It returns [driver.ErrSkip], having run nothing, if req must be prepared and is not the latest
// that was. Unless it fails, the connection is proven. The caller releases held, if there is one, once
// the rows are closed.
func (c *Conn) Repeat(ctx context.Context, req *dialect.Request, prepared bool) (held *Statement, err error) {
	switch {
	case prepared || c.PrefersPrepared(req.Args):
		err = driver.ErrSkip
	case req.WantRows:
		req.Rows, err = c.queryer.QueryContext(ctx, req.Query, req.Args)
	default:
		req.Result, err = c.execer.ExecContext(ctx, req.Query, req.Args)
	}
	if err == driver.ErrSkip { // as above
		held, err = c.repeatLatest(ctx, req)
	}
	if err == nil {
		c.Unproven = false
	}
	return held, err
}

func (c *Conn) repeatLatest(ctx context.Context, req *dialect.Request) (held *Statement, err error) {
	stmt := c.statements.latest
	if stmt == nil || stmt.text != req.Query || !c.mayReuse(stmt, req.Args) || !stmt.takes(req.Args) {
		return nil, driver.ErrSkip
	}
	if req.WantRows {
		req.Rows, err = stmt.runner.QueryContext(ctx, req.Args)
	} else {
		req.Result, err = stmt.runner.ExecContext(ctx, req.Args)
	}
	if err == nil && req.WantRows && c.holdsForRows(stmt) {
		stmt.inUse, held = true, stmt
	} else if err != nil && dialect.FaultOf(c.Server.dialect, err).Has(dialect.StaleStatement) {
		c.statements.Remove(req.Query)
		err = driver.ErrSkip
	}
	return held, err
}

// DoPrepared is Do for a statement that the app asked to have prepared, or else the driver.
func (c *Conn) DoPrepared(ctx context.Context, req *dialect.Request, asked bool) (*Statement, error) {
	changesSession := req.Class.Has(classify.Session | classify.Schema)
	for again := false; ; again = true {
		stmt, err := c.statement(ctx, req, asked)
		if err != nil {
			return nil, err
		}
		if !stmt.takes(req.Args) {
			c.Release(stmt)
			return nil, fmt.Errorf("sql: expected %d arguments, got %d", stmt.numInput, len(req.Args))
		}
		req.Stmt = stmt.driver
		err = c.Link.Do(ctx, req)
		req.Stmt = nil
		if err == nil && req.WantRows && (c.holdsForRows(stmt) || changesSession) {
			return stmt, nil
		}
		stale := err != nil && dialect.FaultOf(c.Server.dialect, err).Has(dialect.StaleStatement)
		if stale || changesSession {
			c.statements.Remove(req.Query)
		}
		c.Release(stmt)
		if !stale || again {
			return nil, err
		}
	}
}
