package txguard

import (
	"context"
	"database/sql"
	"sync/atomic"

	"github.com/petermattis/goid"

	"github.com/txguard/txguard/internal/classify"
	"github.com/txguard/txguard/internal/replica"
	"github.com/txguard/txguard/internal/server"
)

// A transaction is a [txState] and the connection that it describes.
type transaction struct {
	txState
	guard     *connector
	rootLevel level
	tally     *tally
	// thrifty is set if a savepoint costs a round trip, and beginning again loses nothing.
	thrifty bool
	// leftByFailure is set if a script or a procedure failed before it could end the transaction.
	leftByFailure bool

	// ended is set once the outermost level is closed.
	ended *atomic.Bool
	// rawGoroutine is the goroutine that has the turn inside [Raw], or 0.
	rawGoroutine atomic.Int64
	// buffered is the size of the rows that were read ahead and are still open.
	buffered atomic.Int64

	turn turn // guards the rest, and is taken before txState.mu
	// conn belongs to the outermost level's handle, and may be used until that level ends.
	conn *server.Conn
	// rows, if not nil, are still being read from conn.
	rows *rows
	// isolation is [sql.LevelDefault] until it is known.
	isolation sql.IsolationLevel
	// replica, if not nil, is where the transaction runs.
	replica *replicaUse
	// wrote is set once a statement may have changed data, with a ctx of one of the writers.
	wrote    bool
	writers  []*replica.Session
	commands []string // scratch space
	// queued counts the app's savepoint commands since the link was last drained.
	queued  int
	lookout lookout
}

// managed reports whether the transaction began under [Transaction] or [Scope].
func (t *transaction) managed() bool { return t.root.carrier != nil }

// run runs a call of one of t's levels.
func (t *transaction) run(c *call) error {
	if err := t.enter(c.ctx, c.level); err != nil {
		return err
	}
	defer t.turn.Unlock()
	return t.runLocked(c)
}

// enter takes the turn for l and frees the connection, unless it returns an error.
func (t *transaction) enter(ctx context.Context, l *level) error {
	if t.insideRaw() {
		return errInsideRaw
	}
	t.settle(l)
	if err := t.turn.take(ctx); err != nil {
		return err
	}
	err := t.usable(l)
	if err == nil && t.rows != nil {
		if err = t.rows.readAhead(); err == nil {
			err = t.usable(l)
		}
	}
	if err != nil {
		t.turn.Unlock()
	}
	return err
}

func (t *transaction) insideRaw() bool {
	goroutine := t.rawGoroutine.Load()
	return goroutine != 0 && goroutine == goid.Get()
}

// settle rolls back the cancelled levels that l would otherwise find open. database/sql does that
// too, but on a goroutine that nobody waits for.
func (t *transaction) settle(l *level) {
	for other := t.cancelledBeside(l); other != nil; other = t.cancelledBeside(l) {
		other.rollBackCancelled()
	}
}

func (t *transaction) runLocked(c *call) (err error) {
	c.conn = t.conn
	if c.Class.Has(classify.ModeDependent) {
		if err := c.classifyInMode(); err != nil {
			return t.finish(c, err)
		}
	}
	if err := t.admit(c); err != nil {
		return err
	}
	if err := c.conn.Convert(&c.Request); err != nil {
		return withoutBadConn(err)
	}
	t.commands = t.commands[:0]
	if c.op != opAside {
		if t.commands, err = t.pending(t.commands, c.level, t.thrifty); err != nil {
			return err
		}
		if c.shielded = c.standalone && t.needsShield(c); c.shielded {
			t.commands = append(t.commands, "SAVEPOINT "+shield)
		}
	}
	if c.op == opRaw {
		t.rawGoroutine.Store(goid.Get())
		defer t.rawGoroutine.Store(0)
	}
	t.noteCall(c)
	return c.sent(t.send(c))
}

// admit applies the rules for statements inside a transaction.
func (t *transaction) admit(c *call) error {
	class := c.Class
	switch {
	case !c.runs():
		return nil
	case class.Has(classify.NoAutocommit):
		return errNoAutocommit
	case class.Kind == classify.Script && (t.root.origin != byScript || t.dependsOnSavepoints()):
		return errScriptIn
	case t.refusedOnReplica(c):
		return errOnReplica
	case class.Has(classify.Writes) && c.level.refusesWrites:
		return errReadOnly
	case class.Has(classify.Commits | classify.MayCommit):
		t.mu.Lock()
		defer t.mu.Unlock()
		if class.Has(classify.Commits) && (t.managed() || len(t.open) > 1) {
			return errWouldCommit
		}
		c.watched = !t.tablesLocked && class.Kind != classify.Script
		c.atStake = !class.Has(classify.Commits) && (t.lastEffect != 0 || c.op == opRaw)
	}
	return nil
}
