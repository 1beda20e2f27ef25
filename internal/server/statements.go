package server

import (
	"context"
	"database/sql/driver"
	"math"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/txguard/txguard/internal/dialect"
)

const (
	// initialBudget is the most statements that one DB keeps on one server: a quarter of what
	// MySQL allows all its clients by default.
	initialBudget = 4096
	// maxCachedText is the size of the largest statement that is kept unasked. A larger one is a
	// bulk insert, whose round trips hardly count and whose plan takes much of the server's memory.
	maxCachedText = 16 << 10
	// maxRefusals is how often a statement is prepared before a full server's error is returned.
	maxRefusals = 6
)

// Statement is a statement prepared on one connection.
type Statement struct {
	driver   driver.Stmt
	numInput int
	// runner is driver, or nil if that takes no ctx.
	runner runner
	// text is set if the statement has been cached.
	text string
	// types holds the type of each argument as last sent, other than NULL. A server may fix a
	// parameter's type at the first execution, and convert later values to it.
	types  []reflect.Type
	inUse  bool
	cached bool
}

type runner interface {
	driver.StmtExecContext
	driver.StmtQueryContext
}

type statementCache struct {
	// latest, if not nil, is the most recently used, and has a runner.
	latest *Statement

	lru      *simplelru.LRU[string, *Statement] // nil until the first is prepared
	refusals int64                              // the server's count when last looked at
	closes   int64                              // likewise the count of texts that the app has closed
}

func (s *statementCache) Remove(query string) {
	if s.lru != nil {
		s.lru.Remove(query)
	}
}

// Prepare checks the request's text with the server, and returns its number of parameters.
func (c *Conn) Prepare(ctx context.Context, req *dialect.Request) (int, error) {
	if !c.keepsStatements() || c.isUnchecked(req.Query) {
		c.statements.Remove(req.Query)
	}
	stmt, err := c.statement(ctx, req, true)
	if err != nil {
		return 0, err
	}
	defer c.Release(stmt)
	return stmt.numInput, nil
}

// isUnchecked reports whether query is kept without the server having counted its parameters.
func (c *Conn) isUnchecked(query string) bool {
	if c.statements.lru == nil || c.Abilities.InProcess {
		return false
	}
	stmt, ok := c.statements.lru.Peek(query)
	return ok && stmt.numInput < 0
}

// dropClosed closes the statements that may not be kept, and that the app closed while the
// connection was not at hand. pgx would go on using one for its text, whatever the DSN asks.
func (c *Conn) dropClosed() {
	cache, prepared := &c.statements, c.Server.options.Prepared
	if cache.closes == prepared.closes.Load() {
		return
	}
	cache.closes = prepared.closes.Load()
	for _, text := range cache.lru.Keys() {
		if !prepared.has(text) {
			cache.lru.Remove(text)
		}
	}
}

// Unprepare is called when the app closes a statement. It closes the server's too, unless that is
// worth keeping.
func (c *Conn) Unprepare(query string) error {
	if c.statements.lru == nil || c.keepsStatements() && len(query) <= maxCachedText {
		return nil
	}
	stmt, ok := c.statements.lru.Peek(query)
	if !ok || stmt.inUse {
		return nil
	}
	stmt.inUse = true // so that its error comes here
	c.statements.Remove(query)
	return stmt.driver.Close()
}

// Release ends a use of stmt.
func (c *Conn) Release(stmt *Statement) {
	stmt.inUse = false
	if !stmt.cached {
		_ = stmt.driver.Close()
	}
}

// DropStatements closes the statements that the connection keeps.
func (c *Conn) DropStatements() {
	if c.statements.lru != nil {
		c.statements.lru.Purge()
	}
}

// forgetStatements is DropStatements for a connection that is about to be closed. Only a driver
// that keeps statements in this process needs to hear of each.
func (c *Conn) forgetStatements() {
	if c.Abilities.InProcess {
		c.DropStatements()
	} else if c.statements.lru != nil {
		c.Server.cached.Add(-int64(c.statements.lru.Len()))
	}
}

func (c *Conn) keepsStatements() bool {
	return c.Abilities.KeepsStatements && c.Server.options.CacheSize > 0
}

// PrefersPrepared reports whether a plain statement with args is worth keeping although the driver
// does not ask for that. One without may have its values inlined, and never come again.
func (c *Conn) PrefersPrepared(args []driver.NamedValue) bool {
	return c.Abilities.Reparses && len(args) > 0 && c.keepsStatements()
}

// statement returns the request's text as prepared here, and marks it in use. The app asked for
// that, or else the driver did.
func (c *Conn) statement(ctx context.Context, req *dialect.Request, asked bool) (*Statement, error) {
	cache := &c.statements
	cache.latest = nil
	if cache.lru != nil {
		if stmt, ok := cache.lru.Get(req.Query); ok && c.mayReuse(stmt, req.Args) {
			if stmt.inUse = true; stmt.runner != nil {
				cache.latest = stmt
			}
			return stmt, nil
		}
	}
	return c.newStatement(ctx, req, asked)
}

func (c *Conn) mayReuse(stmt *Statement, args []driver.NamedValue) bool {
	return stmt.cached && !stmt.inUse && c.statements.refusals == c.Server.refusals.Load() &&
		(!c.Abilities.KeepsStatements || stmt.accepts(args))
}

// holdsForRows reports whether stmt is in use until its rows are closed. One that is kept on a
// server need not be, since its connection can do nothing else meanwhile.
func (c *Conn) holdsForRows(stmt *Statement) bool {
	return c.Abilities.InProcess || !stmt.cached || !c.keepsStatements()
}

func (c *Conn) newStatement(ctx context.Context, req *dialect.Request, asked bool) (*Statement, error) {
	s, cache := c.Server, &c.statements
	if cache.lru == nil {
		cache.lru, _ = simplelru.NewLRU(math.MaxInt, func(_ string, stmt *Statement) {
			s.cached.Add(-1)
			stmt.cached = false
			if !stmt.inUse {
				_ = stmt.driver.Close()
			}
		})
	}
	if refusals := s.refusals.Load(); refusals != cache.refusals {
		cache.refusals = refusals
		c.DropStatements()
	}
	cache.lru.Remove(req.Query)

	prepared, err := c.prepare(ctx, req)
	if err != nil {
		return nil, err
	}
	stmt := &Statement{driver: prepared, numInput: prepared.NumInput(), inUse: true}
	stmt.runner, _ = prepared.(runner)
	stmt.accepts(req.Args)
	if asked || c.keepsStatements() && len(req.Query) <= maxCachedText {
		stmt.cached, stmt.text = true, strings.Clone(req.Query) // some callers reuse a query's memory
		s.cached.Add(1)
		cache.lru.Add(stmt.text, stmt)
		held := s.options.Prepared.Len()
		for n := cache.lru.Len(); n > held+s.options.CacheSize || n > held && s.cached.Load() > s.budget.Load(); n-- {
			cache.lru.RemoveOldest()
		}
	}
	return stmt, nil
}

// prepare prepares the request's text. If the server is full, it makes room: the idle connections
// drop their statements now, and the busy ones at their next.
func (c *Conn) prepare(ctx context.Context, req *dialect.Request) (driver.Stmt, error) {
	s := c.Server
	for attempt := 0; ; attempt++ {
		stmt, err := c.Link.Prepare(ctx, req)
		if !dialect.FaultOf(s.dialect, err).Has(dialect.TooManyStatements) || attempt == maxRefusals-1 {
			return stmt, err
		}
		s.budget.Store(min(s.budget.Load(), s.cached.Load()) / 2)
		s.refusals.Add(1)
		c.DropStatements()
		s.Pool.EachIdle((*Conn).DropStatements)
		s.options.EachParked(s, (*Conn).DropStatements)
		time.Sleep(time.Millisecond << attempt) // closing a statement has no reply to wait for
	}
}

func (s *Statement) takes(args []driver.NamedValue) bool {
	return s.numInput < 0 || s.numInput == len(args)
}

// accepts records the types of args, and reports whether they are those of earlier executions.
func (s *Statement) accepts(args []driver.NamedValue) bool {
	if len(s.types) < len(args) {
		s.types = append(s.types, make([]reflect.Type, len(args)-len(s.types))...)
	}
	for i, arg := range args {
		switch t := reflect.TypeOf(arg.Value); {
		case t == nil:
		case s.types[i] == nil:
			s.types[i] = t
		case s.types[i] != t:
			return false
		}
	}
	return true
}

// Texts counts the statements that an app holds prepared. Its zero value is ready for use.
type Texts struct {
	// closes counts the times that the last statement with some text was closed.
	closes atomic.Int64

	mu    sync.Mutex
	count map[string]int // guarded by mu
}

// Add adds delta to the number of statements with this text.
func (t *Texts) Add(text string, delta int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.count == nil {
		t.count = map[string]int{}
	}
	if t.count[text] += delta; t.count[text] == 0 {
		delete(t.count, text)
		t.closes.Add(1)
	}
}

func (t *Texts) has(text string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.count[text] > 0
}

// Len returns the number of different texts.
func (t *Texts) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.count)
}
