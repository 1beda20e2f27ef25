package txguard

import (
	"context"
	"database/sql"
	"log/slog"
	"slices"
	"sync/atomic"
)

// A carrier is a ctx that says which transaction its statements on one DB join.
type carrier struct {
	context.Context

	// done is Context's, which database/sql and txguard ask for several times in each statement.
	done <-chan struct{}
	// guard is the DB's. It is nil in the carrier made by [Detach], which hides all others.
	guard *connector
	// outer is the next carrier out that is not this DB's.
	outer *carrier
	// level is the one that the ctx was made for, or in a scope its latest transaction. In a
	// callback's ctx it may be nil, which hides the DB's outer carriers.
	level atomic.Pointer[level]
	// guests counts the nested levels that were begun with BeginTx on this ctx and are not closed.
	guests atomic.Int32

	// starting, in a scope, is held while its transaction begins. It is nil in other carriers.
	starting *turn
	// opening is set while [Transaction] waits for BeginTx to give the carrier its level.
	opening *opening
}

// opening is what [Transaction] tells BeginTx.
type opening struct {
	// within is the DB's carrier in the ctx that Transaction was given, or nil.
	within    *carrier
	outermost bool
	// sandbox asks for the base of a sandbox.
	sandbox bool
}

type carrierKey struct{}

func (c *carrier) Done() <-chan struct{} { return c.done }

func (c *carrier) Value(key any) any {
	if key == (carrierKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// withCarrier returns a carrier for g, with no level yet.
func withCarrier(ctx context.Context, g *connector) *carrier {
	if !g.carried.Load() {
		g.carried.Store(true)
	}
	outer := innermostCarrier(ctx)
	if outer != nil && outer.guard == g {
		outer = outer.outer
	}
	return &carrier{Context: withoutTopCarrier(ctx), done: ctx.Done(), guard: g, outer: outer}
}

// withoutTopCarrier keeps the chain of contexts short however deep transactions nest.
func withoutTopCarrier(ctx context.Context) context.Context {
	if c, ok := ctx.(*carrier); ok {
		return c.Context
	}
	return ctx
}

func innermostCarrier(ctx context.Context) *carrier {
	c, _ := ctx.Value(carrierKey{}).(*carrier)
	return c
}

// carrierFor returns ctx's carrier for g, or nil.
func carrierFor(ctx context.Context, g *connector) *carrier { return innermostCarrier(ctx).of(g) }

// of returns c or the next carrier out that is g's, or nil.
func (c *carrier) of(g *connector) *carrier {
	for c != nil && c.guard != g {
		c = c.outer
	}
	return c
}

// settled returns the carrier that counts for statements: one that is still opening does not.
func (c *carrier) settled() *carrier {
	if c != nil && c.opening != nil && c.level.Load() == nil {
		return c.opening.within
	}
	return c
}

// current returns the level to which the calling goroutine's work with c's ctx belongs, or nil.
// The level may have ended, and then says why.
func (c *carrier) current() *level {
	if c = c.settled(); c == nil {
		return nil
	}
	base := c.level.Load()
	if base == nil || c.starting != nil && base.tx.endedAsAsked(base) {
		return base.floor()
	}
	if c.guests.Load() == 0 {
		return base
	}
	return innermostGuest(c, base)
}

// endedAsAsked reports whether l is over, and not behind its owner's back.
func (s *txState) endedAsAsked(l *level) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return l.state > levelCommitting && l.err == nil
}

// levelOf returns the level of the innermost transaction in ctx, on any DB, or else nil and
// whether ctx is detached.
func levelOf(ctx context.Context) (l *level, detached bool) {
	var hidden []*connector
	for c := innermostCarrier(ctx); c != nil; c = c.outer {
		if c.guard == nil {
			return nil, true
		}
		if !slices.Contains(hidden, c.guard) {
			if l := c.current(); l != nil && !l.isBase() {
				return l, false
			}
			hidden = append(hidden, c.guard)
		}
	}
	return nil, false
}

// Scope returns a ctx in which the first [sql.DB.BeginTx] on db starts a transaction that the ctx
// then carries, as under [Transaction]: later calls of BeginTx nest, and statements on db join it.
// Once it has ended the ctx is an ordinary one, and can start the next. If a cancellation ended
// it, statements fail with [ErrTxAborted] until then.
//
// A scope is one unit of work, not one request. If ctx already carries a transaction on db, Scope
// returns ctx. It does so too, and logs an error, if db does not use txguard.
func Scope(ctx context.Context, db *sql.DB) context.Context {
	g, err := guardOf(ctx, db)
	if err != nil {
		if ctx.Err() == nil {
			slog.ErrorContext(ctx, "txguard: Scope has no effect", "error", err)
		}
		return ctx
	}
	g.adopt(db)
	l := carrierFor(ctx, g).current()
	if l != nil && !l.isBase() {
		return ctx
	}
	if g.linter != nil {
		ctx = withUnit(ctx)
	}
	c := withCarrier(ctx, g)
	c.level.Store(l)
	c.starting = new(turn)
	return c
}

// Detach returns a ctx with the values, deadline and cancellation of ctx, and no transaction on
// any DB. Its statements take a connection of their own.
func Detach(ctx context.Context) context.Context {
	return &carrier{Context: withoutTopCarrier(ctx), done: ctx.Done()}
}

// Depth returns the number of levels open around a statement made with ctx: 0 outside a
// transaction, 1 in the outermost. With transactions on several DBs it counts the innermost one's.
func Depth(ctx context.Context) int {
	l, _ := levelOf(ctx)
	return l.apparentDepth()
}

// openDepth is l's depth, or 0 if l is nil or has ended.
func (l *level) openDepth() int {
	if l == nil || l.tx.stateOf(l) > levelCommitting {
		return 0
	}
	return l.depth
}
