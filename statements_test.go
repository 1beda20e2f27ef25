package txguard_test

import (
	"context"
	"database/sql"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txguard/txguard"
	"github.com/txguard/txguard/internal/testdb"
	"github.com/txguard/txguard/internal/testserver"
)

// eachMySQL runs fn on MySQL and MariaDB with a pool of one and the default DSN, which prepares
// every statement that has arguments.
func eachMySQL(t *testing.T, fn func(e *env)) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, s *testdb.Server) {
		e := newEnv(t, s)
		e.db.SetMaxOpenConns(1)
		fn(e)
	}, mysqlLike...)
}

// sessionStatus returns a counter of the one connection of db.
func (e *env) sessionStatus(db *sql.DB, name string) (n int) {
	e.Helper()
	require.NoError(e, db.QueryRowContext(e.ctx, "SHOW SESSION STATUS LIKE '"+name+"'").Scan(&name, &n))
	return n
}

func (e *env) statementsHeld(db *sql.DB) int {
	return e.sessionStatus(db, "Com_stmt_prepare") - e.sessionStatus(db, "Com_stmt_close")
}

func (e *env) text(q *sql.DB, query string, args ...any) (text string) {
	e.Helper()
	require.NoError(e, q.QueryRowContext(e.ctx, query, args...).Scan(&text))
	return text
}

func (e *env) columns(q querier, query string, args ...any) []string {
	e.Helper()
	rows := e.query(e.ctx, q, query, args...)
	defer rows.Close()
	names, err := rows.Columns()
	require.NoError(e, err)
	return names
}

func TestStatementCacheIsBoundedAndCanBeTurnedOff(t *testing.T) {
	eachMySQL(t, func(e *env) {
		for size, want := range map[string]int{"3": 3, "0": 0, "off": 0} {
			db := e.open(txguard.Config{}, "txguard_statement_cache="+size)
			db.SetMaxOpenConns(1)
			for i := range 10 {
				assert.Equal(e, []int{i + 1}, e.ints(e.ctx, db, fmt.Sprintf("SELECT ? + %d", i), 1))
			}
			assert.Equal(e, want, e.statementsHeld(db), size)
		}
	})
}

func TestAppsOwnStatementsStayPreparedBesideTheCache(t *testing.T) {
	eachMySQL(t, func(e *env) {
		db := e.open(txguard.Config{StatementCache: 1})
		db.SetMaxOpenConns(1)
		var stmts []*sql.Stmt
		for i := range 5 {
			stmt, err := db.PrepareContext(e.ctx, fmt.Sprintf("DO ? + %d", i))
			require.NoError(e, err)
			defer stmt.Close()
			stmts = append(stmts, stmt)
		}
		for range 3 {
			for _, stmt := range stmts {
				_, err := stmt.ExecContext(e.ctx, 1)
				require.NoError(e, err)
			}
		}
		assert.Equal(e, 5, e.sessionStatus(db, "Com_stmt_prepare"))
	})
}

func TestCachedStatementGivesTheResultsOfAFreshOne(t *testing.T) {
	eachMySQL(t, func(e *env) {
		e.insert(e.ctx, e.outside, 1)
		for _, arg := range []any{7, "seven", 7.5, nil, []byte("7 bytes"), 8} {
			const query = "SELECT COALESCE(?, 'null')"
			assert.Equal(e, e.text(e.outside, query, arg), e.text(e.db, query, arg))
		}

		columns := func() []string { return e.columns(e.db, "SELECT * FROM items WHERE id = ?", 1) }
		assert.Equal(e, []string{"id", "n"}, columns())
		e.exec(e.ctx, e.outside, "ALTER TABLE items ADD added TEXT FIRST")
		assert.Equal(e, []string{"added", "id", "n"}, columns())

		assert.Equal(e, "1", e.text(e.db, "SELECT '1' || ?", "2"))
		e.exec(e.ctx, e.db, "SET sql_mode = 'PIPES_AS_CONCAT'")
		assert.Equal(e, "12", e.text(e.db, "SELECT '1' || ?", "2"))

		other := newEnv(e.T, testdb.Get(e.T, e.Server.Name))
		const count = "SELECT count(*) FROM items WHERE id = ?"
		assert.Equal(e, "1", e.text(e.db, count, 1))
		e.exec(e.ctx, e.db, "use `"+other.Database+"`")
		assert.Equal(e, "0", e.text(e.db, count, 1))
	})
}

func TestStatementCacheMakesRoomOnAFullServer(t *testing.T) {
	t.Parallel()
	s, _ := testdb.Private(t, testdb.MariaDB, testserver.Options{Settings: []string{"max_prepared_stmt_count=8"}})
	e := newEnv(t, s)
	next := 0
	query := func(ctx context.Context, q querier, times int) {
		for range times {
			next++
			assert.Equal(t, []int{next + 1}, e.ints(ctx, q, fmt.Sprintf("SELECT ? + %d", next), 1))
		}
	}
	// An idle connection has filled the server when another needs room.
	first, second := e.conn(), e.conn()
	query(e.ctx, first, 8)
	require.NoError(t, first.Close())
	query(e.ctx, second, 30)
	require.NoError(t, second.Close())
	e.commit(e.ctx, func(ctx context.Context) {
		e.insert(ctx, e.db, 1)
		query(ctx, e.db, 30)
	})
	e.kept(1)
}

func TestPreparedStatementSurvivesAChangedTable(t *testing.T) {
	each(t, func(e *env) {
		e.db.SetMaxOpenConns(1)
		e.insert(e.ctx, e.db, 1)
		width := func() int {
			stmt, err := e.db.PrepareContext(e.ctx, "SELECT * FROM items")
			require.NoError(e, err)
			defer stmt.Close()
			rows, err := stmt.QueryContext(e.ctx)
			require.NoError(e, err)
			defer rows.Close()
			names, err := rows.Columns()
			require.NoError(e, err)
			return len(names)
		}
		assert.Equal(e, 2, width())
		e.exec(e.ctx, e.outside, "ALTER TABLE items ADD added TEXT")
		assert.Equal(e, 3, width())
	})
}

func TestRepeatedStatementOnSQLiteActsAsAFreshOne(t *testing.T) {
	each(t, func(e *env) {
		e.db.SetMaxOpenConns(1)
		e.insert(e.ctx, e.db, 1, 2)
		const query = "SELECT * FROM items WHERE id >= ?"
		conn := e.conn()
		columns := func() []string { return e.columns(conn, query, 1) }
		assert.Equal(e, []string{"id", "n"}, columns())
		e.exec(e.ctx, e.outside, "ALTER TABLE items DROP n")
		assert.Equal(e, []string{"id"}, columns())

		outer := e.query(e.ctx, conn, query, 1)
		assert.Equal(e, []int{2}, e.ints(e.ctx, conn, query, 2), "while its own rows are open")
		ids, err := drain(outer)
		require.NoError(e, err)
		assert.Equal(e, []int{1, 2}, ids)

		e.exec(e.ctx, conn, "CREATE TEMP TABLE items (other)")
		assert.ErrorContains(e, e.try(e.ctx, conn, query, 1), "no such column")
	}, testdb.SQLite)
}
