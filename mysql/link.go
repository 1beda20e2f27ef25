package mysql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"slices"
	"strings"

	"github.com/txguard/txguard/internal/classify"
	"github.com/txguard/txguard/internal/dialect"
)

// maxJoinedText is the size of the largest statement that is copied to save a round trip.
const maxJoinedText = 64 << 10

type link struct {
	dialect.Base
	// joins and interpolates are the DSN's multiStatements and interpolateParams. We never turn
	// them on, since they widen what an injection can do.
	joins, interpolates bool
	mariaDB             bool

	mode      classify.Mode
	modeKnown bool
	// rollbacks is the server's count when Watch was last asked how, or "".
	rollbacks string
}

func (mysqlDialect) Link(ctx context.Context, conn driver.Conn, _ string) (dialect.Link, error) {
	l, err := newLink(ctx, conn)
	if err != nil {
		return nil, err
	}
	return l, nil
}

// newLink makes sure that conn commits as database/sql expects, whatever the server's defaults.
func newLink(ctx context.Context, conn driver.Conn) (*link, error) {
	base, err := dialect.NewBase(conn)
	if err != nil {
		return nil, err
	}
	growBuffer(conn)
	l := &link{Base: base}
	row, err := l.Row(ctx, "SELECT @@autocommit = 1 AND @@completion_type = 'NO_CHAIN', VERSION() LIKE '%MariaDB%'")
	l.mariaDB = err == nil && row[1] == "1"
	if err == nil && row[0] != "1" {
		err = l.Exec(ctx, "SET autocommit = 1, completion_type = 'NO_CHAIN'")
	}
	return l, err
}

func (l *link) Abilities() dialect.Abilities {
	return dialect.Abilities{Batches: l.joins && l.interpolates, KeepsStatements: true, Interrupt: interrupterOf(l.Conn())}
}

var plainBegin = []string{"START TRANSACTION"}

func (l *link) BeginCommands(level sql.IsolationLevel, readOnly bool) []string {
	commands := plainBegin
	if readOnly {
		commands = []string{"START TRANSACTION READ ONLY"}
	}
	if level != sql.LevelDefault {
		commands = []string{"SET TRANSACTION ISOLATION LEVEL " + strings.ToUpper(level.String()), commands[0]}
	}
	return commands
}

func (l *link) Flush(ctx context.Context) error {
	if l.joins && len(l.Pending) > 1 {
		l.Pending = append(l.Pending[:0], strings.Join(l.Pending, "; "))
	}
	return l.Base.Flush(ctx)
}

// Commit drops the queue, which holds nothing that would outlast the transaction.
func (l *link) Commit(ctx context.Context) error {
	l.Pending = l.Pending[:0]
	return l.Base.Commit(ctx)
}

func (l *link) Prepare(ctx context.Context, req *dialect.Request) (driver.Stmt, error) {
	if err := l.Flush(ctx); err != nil {
		return nil, err
	}
	return l.Base.Prepare(ctx, req)
}

func (l *link) Do(ctx context.Context, req *dialect.Request) error {
	if req.Class.Has(classify.Session) {
		l.modeKnown = false
	}
	if len(l.Pending) > 0 {
		if l.canJoin(req) {
			return l.doJoined(ctx, req)
		}
		if err := l.Flush(ctx); err != nil {
			return err
		}
	}
	return l.Run(ctx, req.Query, req)
}

// canJoin reports whether req goes as text, and leaves nothing behind if it fails.
func (l *link) canJoin(req *dialect.Request) bool {
	return l.joins && req.Stmt == nil && (len(req.Args) == 0 || l.interpolates) && len(req.Query) <= maxJoinedText &&
		!req.Class.Has(classify.Multi|classify.Empty|classify.Commits|classify.MayCommit)
}

// doJoined sends the queue and the statement as one text. The server parses and runs its parts one
// by one, and stops at the first that fails.
func (l *link) doJoined(ctx context.Context, req *dialect.Request) error {
	err := l.Run(ctx, strings.Join(append(l.Pending, req.Query), "; "), req)
	switch number := errorNumber(err); {
	case err == nil || ownErrors[number]:
		l.Pending = l.Pending[:0]
	case number != 0:
		// The error may be a command's. Setting the savepoints again does no harm, and if it was
		// START TRANSACTION that failed, StatusAfter will find no transaction.
		l.Pending = slices.DeleteFunc(l.Pending, func(command string) bool { return !strings.HasPrefix(command, "SAVEPOINT") })
	}
	return err // any other error came before sending, or with the end of the connection
}

// Status sets a savepoint and releases it, which fails outside a transaction. The driver does not
// show the server's own flag.
func (l *link) Status(ctx context.Context) (dialect.Status, error) {
	err := l.Send(ctx, "SAVEPOINT txguard_probe")
	switch {
	case errorNumber(err) == errXAState:
		return dialect.Open, nil
	case err != nil:
		return 0, err
	}
	return l.release(ctx, "txguard_probe")
}

func (l *link) release(ctx context.Context, savepoint string) (dialect.Status, error) {
	err := l.Send(ctx, "RELEASE SAVEPOINT "+savepoint)
	if errorNumber(err) == errNoSuchSavepoint {
		return dialect.Ended, nil
	}
	return dialect.Open, err
}

func (l *link) StatusAfter(ctx context.Context, err error) (dialect.Status, error) {
	switch number := errorNumber(err); {
	case number == 0 || ownErrors[number]:
		return dialect.Open, nil
	case faults[number].Has(dialect.Conflict):
		return dialect.Ended, nil
	}
	return l.Status(ctx)
}

// Watch sets a savepoint, which any end of the transaction takes with it.
func (l *link) Watch(ctx context.Context, how bool) (err error) {
	l.Queue("SAVEPOINT txguard_watch")
	if l.rollbacks = ""; how {
		l.rollbacks, err = l.countRollbacks(ctx)
	}
	return err
}

func (l *link) Watched(ctx context.Context) (dialect.Status, error) {
	status, err := l.release(ctx, "txguard_watch")
	if status != dialect.Ended || l.rollbacks == "" {
		return status, err
	}
	rollbacks, err := l.countRollbacks(ctx)
	if err == nil && rollbacks == l.rollbacks {
		status = dialect.Committed
	}
	return status, err
}

func (l *link) countRollbacks(ctx context.Context) (string, error) {
	row, err := l.Row(ctx, "SHOW SESSION STATUS LIKE 'Handler_rollback'")
	if err != nil {
		return "", err
	}
	return row[1], nil
}

func (l *link) Mode(ctx context.Context) (classify.Mode, error) {
	if l.modeKnown {
		return l.mode, nil
	}
	row, err := l.Row(ctx, "SELECT @@sql_mode")
	if err != nil {
		return 0, err
	}
	l.mode, l.modeKnown = 0, true
	if strings.Contains(row[0], "NO_BACKSLASH_ESCAPES") {
		l.mode |= classify.OtherBackslash
	}
	if strings.Contains(row[0], "ANSI_QUOTES") {
		l.mode |= classify.ANSIQuotes
	}
	return l.mode, nil
}

func (l *link) Isolation(ctx context.Context) (sql.IsolationLevel, error) {
	// MySQL has the first name, and MariaDB before 11.1 only the second.
	row, err := l.Row(ctx, "SHOW SESSION VARIABLES WHERE Variable_name IN ('transaction_isolation', 'tx_isolation')")
	if err != nil {
		return 0, err
	}
	return dialect.ParseIsolation(row[1])
}
