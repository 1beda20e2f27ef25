package txguard_test

import (
	"context"
	"database/sql"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txguard/txguard"
	"github.com/txguard/txguard/internal/testdb"
	"github.com/txguard/txguard/postgres"
)

// blockedOnItem returns a statement that waits for as long as the test lasts.
func (e *env) blockedOnItem() string {
	e.insert(e.ctx, e.outside, 100)
	e.exec(e.ctx, e.begin(e.ctx, e.outside), "UPDATE items SET n = 1 WHERE id = 100")
	return "UPDATE items SET n = 2 WHERE id = ?"
}

func TestTransactionsCtxInterruptsItsRunningStatement(t *testing.T) {
	each(t, func(e *env) {
		blocked := e.blockedOnItem()
		e.db.SetMaxOpenConns(1)
		// The first statement goes with BEGIN, and a later one by itself.
		for _, before := range [][]int{nil, {1, 2}} {
			ctx, cancel := context.WithCancel(e.ctx)
			defer cancel()
			err := e.transact(ctx, func(ctx context.Context) error {
				e.insert(ctx, e.db, before...)
				time.AfterFunc(300*time.Millisecond, cancel)
				assert.ErrorIs(e, e.try(ctx, e.db, blocked, 100), context.Canceled)
				return nil
			})
			assert.ErrorIs(e, err, txguard.ErrTxAborted)
			assert.ErrorIs(e, err, context.Canceled)
		}
		e.commit(e.ctx, func(ctx context.Context) { e.insert(ctx, e.db, 3) })
		e.kept(3, 100)
	}, networked...)
}

func TestTransactionsCtxInterruptsItsRows(t *testing.T) {
	each(t, func(e *env) {
		// The first rows are too large for the server to hold back while it sleeps.
		query := "SELECT repeat('x', 100000), " + map[string]string{"postgres": "pg_sleep", "mysql": "SLEEP"}[e.Dialect] +
			"(n) FROM items ORDER BY id"
		e.exec(e.ctx, e.outside, "INSERT INTO items (id, n) VALUES (1, 0), (2, 0), (3, 0), (4, 5)")
		ctx, cancel := context.WithCancel(e.ctx)
		defer cancel()
		err := e.transact(ctx, func(ctx context.Context) error {
			rows := e.query(ctx, e.db, query)
			defer rows.Close()
			time.AfterFunc(100*time.Millisecond, cancel)
			read := 0
			for rows.Next() {
				read++
			}
			assert.Less(e, read, 4)
			return rows.Err()
		})
		assert.ErrorIs(e, err, context.Canceled)
		e.kept(1, 2, 3, 4)
	}, networked...)
}

func TestInterruptionThatComesTooLateForItsStatementStillEndsTheTransaction(t *testing.T) {
	each(t, func(e *env) {
		for range 20 {
			ctx, cancel := context.WithCancel(e.ctx)
			err := e.transact(ctx, func(ctx context.Context) error {
				e.insert(ctx, e.db, 1)
				return e.transact(ctx, func(ctx context.Context) error {
					rows := e.query(ctx, e.db, selectIDs) // all of which have come
					defer rows.Close()
					cancel()
					e.eventually(func() bool { return rows.Err() != nil }, "database/sql closes the rows")
					return errBoom
				})
			})
			assert.ErrorIs(e, err, errBoom)
		}
		e.kept()
	}, networked...)
}

func TestCancellingAnIdleOrEndedTransactionKeepsItsConnection(t *testing.T) {
	each(t, func(e *env) {
		proxy := e.proxied()
		e.db.SetMaxOpenConns(1)
		ctx, cancel := context.WithCancel(e.ctx)
		assert.ErrorIs(e, e.transact(ctx, func(ctx context.Context) error {
			e.insert(ctx, e.db, 1, 2)
			e.ints(ctx, e.db, selectIDs)
			cancel()
			return nil
		}), context.Canceled)

		ctx, cancel = context.WithCancel(e.ctx)
		e.commit(ctx, func(ctx context.Context) { e.insert(ctx, e.db, 3, 4) })
		e.commit(e.ctx, func(ctx context.Context) {
			rows := e.query(ctx, e.db, selectIDs)
			cancel()
			ids, err := drain(rows)
			require.NoError(e, err)
			assert.Equal(e, []int{3, 4}, ids)
			e.insert(ctx, e.db, 5)
		})
		e.kept(3, 4, 5)
		assert.Equal(e, 1, proxy.Conns().Total)
	}, networked...)
}

type cancellableTracer struct{ uncancellable atomic.Int32 }

func (t *cancellableTracer) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	if ctx.Done() == nil {
		t.uncancellable.Add(1)
	}
	return ctx
}

func (*cancellableTracer) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func TestPgxKeepsTheAppsTracerAndWayToCancel(t *testing.T) {
	t.Parallel()
	e := newEnv(t, testdb.Get(t, testdb.Postgres))
	open := func(change func(*pgx.ConnConfig)) *sql.DB {
		config, err := pgx.ParseConfig(e.DSN)
		require.NoError(t, err)
		change(config)
		db, err := postgres.OpenConfig(config, txguard.Config{})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, db.Close()) })
		return db
	}

	tracer := &cancellableTracer{}
	e.db = open(func(config *pgx.ConnConfig) { config.Tracer = tracer })
	e.commit(e.ctx, func(ctx context.Context) {
		before := tracer.uncancellable.Load()
		e.insert(ctx, e.db, 1, 2)
		assert.Equal(t, before, tracer.uncancellable.Load())
	})

	e.db = open(func(config *pgx.ConnConfig) {
		config.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
			return &pgconn.CancelRequestContextWatcherHandler{Conn: conn, DeadlineDelay: time.Minute}
		}
	})
	blocked := e.blockedOnItem()
	ctx, cancel := context.WithCancel(e.ctx)
	defer cancel()
	failed := make(chan error, 1)
	go func() {
		failed <- e.transact(ctx, func(ctx context.Context) error { return e.try(ctx, e.db, blocked, 100) })
	}()
	const waiting = "SELECT pid FROM pg_stat_activity WHERE query = ? AND wait_event_type = 'Lock' AND datname = current_database()"
	e.eventually(func() bool { return len(e.ints(e.ctx, e.outside, waiting, e.SQL(blocked))) > 0 }, "the statement waits")
	cancel()
	var refusal *pgconn.PgError
	require.ErrorAs(t, <-failed, &refusal)
	assert.Equal(t, "57014", refusal.Code, "the server was asked to cancel")
}
