package dialect

import (
	"context"
	"database/sql"
	"database/sql/driver"

	"github.com/txguard/txguard/internal/classify"
)

// Link is one connection to a server. It is used by one goroutine at a time.
//
// A link has a queue of commands, such as BEGIN and SAVEPOINT. It sends them in order before
// anything else, in the same round trip where it can, and never runs a statement after one of them
// failed. Such a failure is a [*CommandError], or leaves the link dead.
type Link interface {
	// Conn returns the driver's connection.
	Conn() driver.Conn
	// Abilities returns what the link can do.
	Abilities() Abilities
	// Alive reports, without I/O, whether the connection may still work.
	Alive() bool

	// BeginCommands returns the commands that begin a transaction. The level has been through
	// [Dialect.Isolation].
	BeginCommands(level sql.IsolationLevel, readOnly bool) []string
	// Queue adds a command to the queue.
	Queue(command string)
	// Flush sends the queue.
	Flush(ctx context.Context) error
	// Send sends the queue and then command.
	Send(ctx context.Context, command string) error
	// Commit sends COMMIT, after the queue or in its place.
	Commit(ctx context.Context) error
	// Do runs a statement. It returns [driver.ErrSkip] if the statement must be prepared.
	Do(ctx context.Context, req *Request) error
	// Prepare prepares the request's text.
	Prepare(ctx context.Context, req *Request) (driver.Stmt, error)

	// Status finds whether a transaction is open.
	Status(ctx context.Context) (Status, error)
	// StatusAfter is Status for a transaction in which a statement failed with err.
	StatusAfter(ctx context.Context, err error) (Status, error)
	// Watch is called in a transaction before a statement that may end it, and Watched after the
	// statement. Watched tells [Committed] from [Ended] only if how was set.
	Watch(ctx context.Context, how bool) error
	Watched(ctx context.Context) (Status, error)

	// Mode returns the connection's quoting mode.
	Mode(ctx context.Context) (classify.Mode, error)
	// Isolation returns the level of a transaction that did not ask for one.
	Isolation(ctx context.Context) (sql.IsolationLevel, error)
}

// Decoding is a link whose driver's rows may scan into more types than database/sql knows.
type Decoding interface {
	// Decodes reports whether the driver fills dest itself, rather than leave it to database/sql.
	Decodes(dest any) bool
	// Decoder returns a function that stays valid when the link has gone on to other work.
	Decoder() Decoder
}

// Decoder scans a value that was read ahead, from a column of the named type, as the driver's rows
// would have. It reports false if they too would have left dest to database/sql.
type Decoder func(typeName string, value driver.Value, dest any) (bool, error)

// Abilities are the facts about a link that depend on its driver and settings.
type Abilities struct {
	// Batches is set if queued commands cost no round trip.
	Batches bool
	// KeepsStatements is set if a prepared statement may be kept after its user closed it, and be
	// shared by all users of its text.
	KeepsStatements bool
	// Reparses is set if the driver parses a text again at each use, though it could be kept prepared.
	Reparses bool
	// TakesAnyArgument is set if the driver converts arguments only as it sends them.
	TakesAnyArgument bool
	// InProcess is set if statements must be closed before their connection.
	InProcess bool
	// Prefetches is set if an error before the first row comes from the query, not from its rows.
	Prefetches bool
	// CopiesBytes is set if the []byte values of a row stay valid when the next row is read.
	CopiesBytes bool
	// Interrupt, if not nil, makes a statement that was sent with no cancellation fail as if it had
	// been sent with ended, and spoils the connection. Any goroutine may call it. A link that has it
	// shows its statements' ctx to nobody who would wait for that to end.
	Interrupt func(ended context.Context)
}

// Status is the state of a connection's transaction on the server.
type Status uint8

const (
	// Open is a transaction that accepts statements.
	Open Status = iota
	// Poisoned is one that accepts only a rollback.
	Poisoned
	// Ended says that there is no transaction.
	Ended
	// Committed says that too, and that the last one was committed.
	Committed
)

// Request is a statement and, once it has run, its reply.
type Request struct {
	Query string
	Args  []driver.NamedValue
	Class classify.Statement
	// Stmt, if not nil, is Query as prepared on this link.
	Stmt driver.Stmt
	// WantRows asks for Rows in place of Result.
	WantRows bool

	Result driver.Result
	Rows   driver.Rows
}

// CommandError is the failure of a queued command. The statement behind it did not run.
type CommandError struct{ Err error }

func (e *CommandError) Error() string { return e.Err.Error() }
func (e *CommandError) Unwrap() error { return e.Err }
