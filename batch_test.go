package txguard_test

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txguard/txguard/internal/testdb"
)

// A table is all that an app can learn from a result set.
type table struct {
	names []string
	types []*sql.ColumnType
	rows  [][]any
	err   error
}

// readTable reads rows' result set. It calls between after each Next and before its Scan.
func (e *env) readTable(rows *sql.Rows, between func(row int)) (t table) {
	for rows.Next() {
		between(len(t.rows))
		var err error
		t.names, err = rows.Columns()
		require.NoError(e, err)
		if e.Dialect != "sqlite" { // whose types are those of the driver's latest row
			t.types, err = rows.ColumnTypes()
			require.NoError(e, err)
		}
		row, dest := make([]any, len(t.names)), make([]any, len(t.names))
		for i := range dest {
			dest[i] = &row[i]
		}
		require.NoError(e, rows.Scan(dest...))
		t.rows = append(t.rows, row)
	}
	t.err = rows.Err()
	return t
}

func TestLongResultInATransactionIsTheStockDrivers(t *testing.T) {
	each(t, func(e *env) {
		const n = 400
		random := rand.New(rand.NewPCG(1, 1))
		e.exec(e.ctx, e.outside, "CREATE TABLE notes (id INTEGER PRIMARY KEY, a TEXT, b TEXT)")
		values := make([]string, n)
		for id := range values {
			text := func() string { return strings.Repeat(fmt.Sprint(id%10), []int{0, 3, 3, 3, 20, 300}[random.IntN(6)]) }
			values[id] = fmt.Sprintf("(%d, '%s', NULLIF('%s', ''))", id, text(), text())
		}
		e.exec(e.ctx, e.outside, "INSERT INTO notes VALUES "+strings.Join(values, ", "))

		const query = "SELECT id, a, b FROM notes WHERE id < ? ORDER BY id"
		for _, length := range []int{1, 64, 65, 66, 67, 100, 250, n} {
			want := e.readTable(e.query(e.ctx, e.outside, query, length), func(int) {})
			require.NoError(e, want.err)
			require.Len(e, want.rows, length)
			for _, interruption := range []int{-1, random.IntN(length), length - 1} {
				e.commit(e.ctx, func(ctx context.Context) {
					got := e.readTable(e.query(ctx, e.db, query, length), func(row int) {
						if row == interruption {
							e.ints(ctx, e.db, "SELECT id FROM notes")
						}
					})
					assert.Equal(e, want, got, "%d rows, and another statement at row %d", length, interruption)
				})
			}
		}
	})
}

func TestLongResultWithoutColumnsKeepsItsRows(t *testing.T) {
	each(t, func(e *env) {
		e.commit(e.ctx, func(ctx context.Context) {
			got := e.readTable(e.query(ctx, e.db, "SELECT FROM generate_series(1, 500)"), func(int) {})
			assert.Len(e, got.rows, 500)
		})
	}, testdb.Postgres)
}

func TestLeavingALongResultSetDropsItsRows(t *testing.T) {
	each(t, func(e *env) {
		e.fill(200)
		e.exec(e.ctx, e.outside, "CREATE PROCEDURE two() BEGIN "+selectIDs+"; SELECT -id, id FROM items ORDER BY id; END")
		for _, read := range []int{70, 199} {
			e.commit(e.ctx, func(ctx context.Context) {
				rows := e.query(ctx, e.db, "CALL two()")
				for range read {
					require.True(e, rows.Next())
				}
				require.True(e, rows.NextResultSet())
				got := e.readTable(rows, func(int) {})
				require.Len(e, got.rows, 200)
				assert.Equal(e, []any{int64(-1), int64(1)}, got.rows[0])
			})
		}
	}, mysqlLike...)
}

// failingAt returns a query for the items' ids in order, which fails at the one given.
func (e *env) failingAt(id int) string {
	failure := "(SELECT 1 FROM items i WHERE i.id <= items.id)"
	if e.Dialect == "sqlite" {
		failure = "abs(id - id - 9223372036854775807 - 1)"
	}
	return fmt.Sprintf("SELECT CASE WHEN id = %d THEN %s ELSE id END FROM items", id, failure)
}

func TestErrorInALongResultComesAfterTheRowsBeforeIt(t *testing.T) {
	each(t, func(e *env) {
		e.fill(200)
		want := e.readTable(e.query(e.ctx, e.outside, e.failingAt(100)), func(int) {})
		require.Error(e, want.err)
		require.Len(e, want.rows, 99)
		e.rollback(e.ctx, func(ctx context.Context) {
			assert.Equal(e, want, e.readTable(e.query(ctx, e.db, e.failingAt(100)), func(int) {}))
		})
	})
}

func TestSQLiteWorksOutNoRowThatTheAppDoesNotAskFor(t *testing.T) {
	each(t, func(e *env) {
		e.fill(200)
		e.commit(e.ctx, func(ctx context.Context) {
			rows := e.query(ctx, e.db, e.failingAt(100))
			for range 99 {
				require.True(e, rows.Next())
			}
			assert.NoError(e, rows.Close())
		})
	}, testdb.SQLite)
}

func TestAnotherGoroutinesStatementsLeaveALongResultWhole(t *testing.T) {
	each(t, func(e *env) {
		const n = 300
		e.fill(n)
		const query = "SELECT id, CAST(id AS CHAR(10)) AS word FROM items ORDER BY id"
		want := e.readTable(e.query(e.ctx, e.outside, query), func(int) {})
		require.Len(e, want.rows, n)
		e.commit(e.ctx, func(ctx context.Context) {
			for _, at := range []int{0, 62, 63, 64, 65, 100} {
				var other sync.WaitGroup
				got := e.readTable(e.query(ctx, e.db, query), func(row int) {
					if row == at {
						other.Go(func() { assert.NoError(e, e.try(ctx, e.db, "UPDATE items SET n = 1 WHERE id = 1")) })
					}
					runtime.Gosched()
				})
				other.Wait()
				assert.Equal(e, want, got, "another statement from row %d", at)
			}
		})
	})
}
