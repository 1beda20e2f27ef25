package postgres

import (
	"context"
	"database/sql/driver"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/txguard/txguard/internal/classify"
	"github.com/txguard/txguard/internal/dialect"
)

// pgxLink is a link whose queue is in a pipe, so that commands cost no round trip.
type pgxLink struct {
	link
	conn *pgx.Conn
	pipe *pipe
	// cachesStatements is set if pgx itself keeps every statement prepared.
	cachesStatements bool
}

func newPgxLink(l link, conn *pgx.Conn, p *pipe) *pgxLink {
	config := conn.Config()
	return &pgxLink{l, conn, p, config.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement && config.StatementCacheCapacity > 0}
}

func (l *pgxLink) Abilities() dialect.Abilities {
	abilities := dialect.Abilities{
		Batches: true, KeepsStatements: l.cachesStatements, TakesAnyArgument: true, Prefetches: true, CopiesBytes: true,
	}
	config := l.conn.Config()
	// The app's own tracer or way to cancel would miss the statement's ctx.
	if handler, ok := config.BuildContextWatcherHandler(l.conn.PgConn()).(*pgconn.DeadlineContextWatcherHandler); ok &&
		handler.DeadlineDelay == 0 && config.Tracer == nil {
		abilities.Interrupt = handler.HandleCancel
	}
	return abilities
}

func (l *pgxLink) Alive() bool          { return !l.conn.IsClosed() && l.pipe.refusal.Load() == nil }
func (l *pgxLink) Queue(command string) { l.pipe.push(command) }

// blame returns the server's error if err came of a command's failure. pgx may have replaced it.
func (l *pgxLink) blame(err error) error {
	if refusal := l.pipe.refusal.Load(); err != nil && refusal != nil {
		return &dialect.CommandError{Err: refusal}
	}
	return err
}

func (l *pgxLink) Send(ctx context.Context, command string) error {
	return l.blame(l.Exec(ctx, command))
}

func (l *pgxLink) Flush(ctx context.Context) error {
	if l.pipe.queued == 0 {
		return nil
	}
	if err := l.conn.Ping(ctx); err != nil {
		return l.blame(&dialect.CommandError{Err: err})
	}
	return nil
}

func (l *pgxLink) Commit(ctx context.Context) error {
	tag, err := l.conn.Exec(ctx, "COMMIT")
	if err == nil && tag.String() == "ROLLBACK" {
		return &dialect.CommandError{Err: pgx.ErrTxCommitRollback}
	}
	return l.blame(err)
}

func (l *pgxLink) Do(ctx context.Context, req *dialect.Request) error {
	return l.blame(l.Run(ctx, req.Query, req))
}

// Prepare only checks the text where pgx caches statements. Its cache, unlike a statement that
// was prepared by name, recovers when a table changes.
func (l *pgxLink) Prepare(ctx context.Context, req *dialect.Request) (driver.Stmt, error) {
	switch {
	case !l.cachesStatements:
		stmt, err := l.link.Prepare(ctx, req)
		return stmt, l.blame(err)
	case l.conn.IsClosed():
		return nil, driver.ErrBadConn
	case req.Args != nil:
		return l.describe(req.Query, -1), nil // it is about to run, which checks it
	}
	description, err := l.conn.Prepare(ctx, "", req.Query)
	if err != nil {
		return nil, l.blame(err)
	}
	return l.describe(req.Query, len(description.ParamOIDs)), nil
}

func (l *pgxLink) Status(context.Context) (dialect.Status, error) {
	switch status := l.conn.PgConn().TxStatus(); {
	case l.conn.PgConn().IsBusy():
		return 0, errors.New("txguard: the connection was left with unread results")
	case !l.Alive():
		return 0, pgconn.ErrConnClosed
	case status == 'E':
		return dialect.Poisoned, nil
	case status == 'T' || l.pipe.queued > 0:
		return dialect.Open, nil
	}
	return dialect.Ended, nil
}

func (l *pgxLink) StatusAfter(ctx context.Context, _ error) (dialect.Status, error) {
	return l.Status(ctx)
}
func (l *pgxLink) Watched(ctx context.Context) (dialect.Status, error) { return l.Status(ctx) }

func (l *pgxLink) Mode(context.Context) (classify.Mode, error) {
	return modeOf(l.conn.PgConn().ParameterStatus("standard_conforming_strings")), nil
}
