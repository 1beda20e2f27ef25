package txguard_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/txguard/txguard"
	"github.com/txguard/txguard/internal/testdb"
	"github.com/txguard/txguard/internal/testproxy"
	"github.com/txguard/txguard/mysql"
	"github.com/txguard/txguard/postgres"
	"github.com/txguard/txguard/sqlite"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	errBoom = errors.New("boom")

	networked = []string{testdb.Postgres, testdb.MySQL, testdb.MariaDB}
	mysqlLike = []string{testdb.MySQL, testdb.MariaDB}

	openers = map[string]func(string, txguard.Config) (*sql.DB, error){
		"postgres": postgres.Open, "mysql": mysql.Open, "sqlite": sqlite.Open,
	}

	// variants are the DSN parameters under which commands reach a server in different ways. Every
	// behaviour must hold under each.
	variants = map[string]map[string][]string{
		"postgres": {"default": nil, "simple": {"default_query_exec_mode=simple_protocol"}},
		"mysql":    {"default": nil, "joined": {"multiStatements=true", "interpolateParams=true"}},
		"sqlite":   {"default": nil},
	}
)

// An env is a DB on one server, with an empty table items(id, n).
type env struct {
	*testing.T
	*testdb.Server
	ctx     context.Context
	params  []string
	db      *sql.DB
	outside *sql.DB // on the stock driver
	log     logBuffer
}

// each runs fn on every variant of the named servers, or of all.
func each(t *testing.T, fn func(e *env), names ...string) {
	t.Helper()
	t.Parallel()
	if len(names) == 0 {
		names = testdb.Names()
	}
	for _, name := range names {
		dialect := map[string]string{testdb.MariaDB: "mysql"}[name]
		if dialect == "" {
			dialect = name
		}
		for variant, params := range variants[dialect] {
			t.Run(name+"-"+variant, func(t *testing.T) {
				t.Parallel()
				fn(newEnv(t, testdb.Get(t, name), params...))
			})
		}
	}
}

func newEnv(t *testing.T, s *testdb.Server, params ...string) *env {
	// A hang shows as this deadline.
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(cancel)
	e := &env{T: t, Server: s, ctx: ctx, params: params, outside: s.Stock(t)}
	e.exec(ctx, e.outside, "CREATE TABLE items (id INTEGER PRIMARY KEY, n INTEGER NOT NULL DEFAULT 0)")
	e.db = e.open(txguard.Config{})
	return e
}

// open opens another DB, which logs to e.log.
func (e *env) open(cfg txguard.Config, params ...string) *sql.DB {
	return e.openAt(e.Server, cfg, params...)
}

func (e *env) openAt(s *testdb.Server, cfg txguard.Config, params ...string) *sql.DB {
	e.Helper()
	cfg.Logger = slog.New(slog.NewTextHandler(&e.log, nil))
	db, err := openers[e.Dialect](s.With(append(params, e.params...)...), cfg)
	require.NoError(e, err)
	e.Cleanup(func() { assert.NoError(e, db.Close()) })
	return db
}

// proxied replaces e.db with one that goes through a proxy.
func (e *env) proxied(params ...string) *testproxy.Proxy {
	proxy := testproxy.New(e.T, e.Addr())
	e.db = e.openAt(e.Via(proxy.Addr()), txguard.Config{}, params...)
	return proxy
}

type querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

func (e *env) exec(ctx context.Context, q querier, query string, args ...any) {
	e.Helper()
	_, err := q.ExecContext(ctx, e.SQL(query), args...)
	require.NoError(e, err, query)
}

func (e *env) try(ctx context.Context, q querier, query string, args ...any) error {
	_, err := q.ExecContext(ctx, e.SQL(query), args...)
	return err
}

func (e *env) tryInsert(ctx context.Context, q querier, id int) error {
	return e.try(ctx, q, "INSERT INTO items (id) VALUES (?)", id)
}

func (e *env) insert(ctx context.Context, q querier, ids ...int) {
	e.Helper()
	for _, id := range ids {
		require.NoError(e, e.tryInsert(ctx, q, id))
	}
}

// query returns a query's rows, which are closed at the end of the test if not before.
func (e *env) query(ctx context.Context, q querier, query string, args ...any) *sql.Rows {
	e.Helper()
	rows, err := q.QueryContext(ctx, e.SQL(query), args...)
	require.NoError(e, err)
	e.Cleanup(func() { _ = rows.Close() })
	return rows
}

// tryInts returns the first column of a query's rows.
func (e *env) tryInts(ctx context.Context, q querier, query string, args ...any) ([]int, error) {
	rows, err := q.QueryContext(ctx, e.SQL(query), args...)
	if err != nil {
		return nil, err
	}
	return drain(rows)
}

func drain(rows *sql.Rows) (ints []int, err error) {
	defer rows.Close()
	for rows.Next() {
		var n int
		if err := rows.Scan(&n); err != nil {
			return ints, err
		}
		ints = append(ints, n)
	}
	return ints, rows.Err()
}

func (e *env) ints(ctx context.Context, q querier, query string, args ...any) []int {
	e.Helper()
	ints, err := e.tryInts(ctx, q, query, args...)
	require.NoError(e, err, query)
	return ints
}

const selectIDs = "SELECT id FROM items ORDER BY id"

// kept checks that exactly these items are committed.
func (e *env) kept(ids ...int) {
	e.Helper()
	assert.Equal(e, ids, e.ints(e.ctx, e.outside, selectIDs), "committed items")
}

// transact is [txguard.Transaction] on e.db, for a function that needs only the ctx.
func (e *env) transact(ctx context.Context, fn func(ctx context.Context) error, opts ...txguard.Option) error {
	return txguard.Transaction(ctx, e.db, func(ctx context.Context, _ *sql.Tx) error { return fn(ctx) }, opts...)
}

// commit runs fn in a transaction that must commit.
func (e *env) commit(ctx context.Context, fn func(ctx context.Context), opts ...txguard.Option) {
	e.Helper()
	require.NoError(e, e.transact(ctx, func(ctx context.Context) error { fn(ctx); return nil }, opts...))
}

// rollback runs fn in a transaction that must then roll back cleanly.
func (e *env) rollback(ctx context.Context, fn func(ctx context.Context)) {
	e.Helper()
	require.Same(e, errBoom, e.transact(ctx, func(ctx context.Context) error { fn(ctx); return errBoom }))
}

type beginner interface {
	BeginTx(ctx context.Context, opts *sql.TxOptions) (*sql.Tx, error)
}

func (e *env) begin(ctx context.Context, b beginner) *sql.Tx {
	e.Helper()
	tx, err := b.BeginTx(ctx, nil)
	require.NoError(e, err)
	e.Cleanup(func() { tx.Rollback() })
	return tx
}

func (e *env) conn() *sql.Conn {
	e.Helper()
	conn, err := e.db.Conn(e.ctx)
	require.NoError(e, err)
	e.Cleanup(func() { conn.Close() })
	return conn
}

// wait waits for a signal.
func (e *env) wait(signal <-chan struct{}) {
	e.Helper()
	select {
	case <-signal:
	case <-e.ctx.Done():
		e.Fatal("no signal came")
	}
}

// eventually waits for a condition that gives no signal.
func (e *env) eventually(condition func() bool, what string) {
	e.Helper()
	require.Eventually(e, condition, time.Minute, 2*time.Millisecond, what)
}

type logBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}

// A journal records which callbacks ran.
type journal struct {
	mu      sync.Mutex
	entries []string
}

func (j *journal) note(entry string) func(context.Context) {
	return func(context.Context) {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.entries = append(j.entries, entry)
	}
}

// both registers callbacks that note "+name" after a commit and "-name" after a rollback.
func (j *journal) both(ctx context.Context, name string) {
	txguard.AfterCommit(ctx, j.note("+"+name))
	txguard.AfterRollback(ctx, j.note("-"+name))
}

func (j *journal) read() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return append([]string(nil), j.entries...)
}

func TestRegisteredDriverRunsOrdinaryWork(t *testing.T) {
	each(t, func(e *env) {
		db, err := sql.Open(e.Driver, e.With(e.params...))
		require.NoError(e, err)
		defer db.Close()
		require.NoError(e, db.PingContext(e.ctx))

		result, err := db.ExecContext(e.ctx, e.SQL("INSERT INTO items (id, n) VALUES (?, ?), (?, ?)"), 1, 10, uint8(2), sql.NullInt64{Int64: 20, Valid: true})
		require.NoError(e, err)
		affected, err := result.RowsAffected()
		require.NoError(e, err)
		assert.EqualValues(e, 2, affected)

		stmt, err := db.PrepareContext(e.ctx, e.SQL("SELECT n FROM items WHERE id = ?"))
		require.NoError(e, err)
		defer stmt.Close()
		var n int
		require.NoError(e, stmt.QueryRowContext(e.ctx, 2).Scan(&n))
		assert.Equal(e, 20, n)
		assert.ErrorIs(e, stmt.QueryRowContext(e.ctx, 3).Scan(&n), sql.ErrNoRows)

		tx := e.begin(e.ctx, db)
		e.insert(e.ctx, tx, 3)
		require.NoError(e, tx.StmtContext(e.ctx, stmt).QueryRowContext(e.ctx, 3).Scan(&n))
		require.NoError(e, tx.Rollback())
		e.kept(1, 2)
	})
}

func TestDriverErrorsComeBackUnchanged(t *testing.T) {
	each(t, func(e *env) {
		e.insert(e.ctx, e.db, 1)
		want := e.tryInsert(e.ctx, e.outside, 1)
		require.Error(e, want)
		same := func(err error) {
			assert.IsType(e, want, err)
			assert.EqualError(e, err, want.Error())
		}
		same(e.tryInsert(e.ctx, e.db, 1))
		same(e.transact(e.ctx, func(ctx context.Context) error {
			return e.transact(ctx, func(ctx context.Context) error { return e.tryInsert(ctx, e.db, 1) })
		}))

		_, want = e.outside.PrepareContext(e.ctx, "SELEC 1")
		require.Error(e, want)
		_, err := e.db.PrepareContext(e.ctx, "SELEC 1")
		same(err)
	})
}

func TestBadArgumentLeavesTheTransactionWhole(t *testing.T) {
	each(t, func(e *env) {
		e.rollback(e.ctx, func(ctx context.Context) {
			e.commit(ctx, func(ctx context.Context) {
				// BEGIN and SAVEPOINT are still pending when this fails.
				assert.Error(e, e.try(ctx, e.db, "INSERT INTO items (id) VALUES (?)", make(chan int)))
				assert.Error(e, e.try(ctx, e.db, "INSERT INTO items (id, n) VALUES (?, ?)", 1))
				e.insert(ctx, e.db, 1)
			})
			e.rollback(ctx, func(ctx context.Context) {
				assert.Error(e, e.try(ctx, e.db, "INSERT INTO items (id) VALUES (?)", make(chan int)))
				e.insert(ctx, e.db, 2)
			})
			assert.Equal(e, []int{1}, e.ints(ctx, e.db, selectIDs))
		})
		e.kept()
	})
}
