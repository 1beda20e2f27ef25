package txguard_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txguard/txguard"
	"github.com/txguard/txguard/internal/testdb"
)

// sequence returns 1 to n.
func sequence(n int) []int {
	ints := make([]int, n)
	for i := range ints {
		ints[i] = i + 1
	}
	return ints
}

// fill commits the items 1 to n.
func (e *env) fill(n int) {
	values := strings.ReplaceAll(strings.Trim(fmt.Sprint(sequence(n)), "[]"), " ", "), (")
	e.exec(e.ctx, e.outside, "INSERT INTO items (id) VALUES ("+values+")")
}

func TestGoroutinesShareATransaction(t *testing.T) {
	each(t, func(e *env) {
		e.db.SetMaxOpenConns(1)
		const n = 40
		var j journal
		e.commit(e.ctx, func(ctx context.Context) {
			var all sync.WaitGroup
			for id := 1; id <= n; id++ {
				all.Go(func() {
					work := func(ctx context.Context) error {
						j.both(ctx, "work")
						if err := e.tryInsert(ctx, e.db, id); err != nil {
							return err
						}
						ids, err := e.tryInts(ctx, e.db, selectIDs)
						assert.Contains(e, ids, id)
						return err
					}
					if id%2 == 0 {
						assert.NoError(e, work(ctx))
					} else {
						assert.NoError(e, e.transact(ctx, work))
					}
				})
			}
			all.Wait()
		})
		e.kept(sequence(n)...)
		assert.Len(e, j.read(), n)
	})
}

func TestRollbackThatWouldUndoAnotherLevelsWork(t *testing.T) {
	for name, intrude := range map[string]func(e *env, outer context.Context){
		"write": func(e *env, outer context.Context) { e.insert(outer, e.db, 2) },
		"lock":  func(e *env, outer context.Context) { e.ints(outer, e.db, "SELECT id FROM items FOR UPDATE") },
		"sibling": func(e *env, outer context.Context) {
			e.commit(outer, func(ctx context.Context) { e.insert(ctx, e.db, 2) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(e *env) {
				var j journal
				err := e.transact(e.ctx, func(outer context.Context) error {
					err := e.transact(outer, func(inner context.Context) error {
						e.insert(inner, e.db, 1)
						j.both(inner, "inner")
						intrude(e, outer)
						return errBoom
					})
					assert.ErrorIs(e, err, errBoom)
					assert.ErrorIs(e, err, txguard.ErrInterleaved)
					e.assertAborted(outer, txguard.ErrInterleaved)
					return nil
				})
				assert.ErrorIs(e, err, txguard.ErrInterleaved)
				assert.Equal(e, []string{"-inner"}, j.read())
				e.kept()
			})
		})
	}
}

func TestAppsRollbackThatWouldUndoAnOpenLevelsLaterWrite(t *testing.T) {
	each(t, func(e *env) {
		err := txguard.Transaction(e.ctx, e.db, func(ctx context.Context, outer *sql.Tx) error {
			inner := e.begin(ctx, e.db)
			e.insert(ctx, inner, 1)
			e.exec(ctx, outer, "SAVEPOINT mine")
			e.insert(ctx, inner, 2)
			return e.try(ctx, outer, "ROLLBACK TO SAVEPOINT mine")
		})
		assert.ErrorIs(e, err, txguard.ErrInterleaved)
		e.kept()
	})
}

func TestHarmlessInterleaving(t *testing.T) {
	each(t, func(e *env) {
		var j journal
		e.commit(e.ctx, func(outer context.Context) {
			e.rollback(outer, func(inner context.Context) {
				e.insert(outer, e.db, 1) // before the savepoint is needed
				e.insert(inner, e.db, 2)
				e.ints(outer, e.db, selectIDs)
				j.both(outer, "outer")
				e.rollback(outer, func(sibling context.Context) { e.insert(sibling, e.db, 3) })
			})
			e.commit(outer, func(inner context.Context) {
				e.insert(inner, e.db, 4)
				e.insert(outer, e.db, 5)
			})
		})
		e.kept(1, 4, 5)
		assert.Equal(e, []string{"+outer"}, j.read())
	})
}

func TestStatementRunsWhileRowsAreOpen(t *testing.T) {
	each(t, func(e *env) {
		const n = 300
		e.exec(e.ctx, e.outside, "CREATE TABLE notes (id INTEGER PRIMARY KEY, body TEXT)")
		body := func(id int) string { return strings.Repeat(fmt.Sprint(id, ","), 40) }
		e.commit(e.ctx, func(ctx context.Context) {
			for id := 1; id <= n; id++ {
				e.exec(ctx, e.db, "INSERT INTO notes VALUES (?, ?)", id, body(id))
			}
		})
		const query = "SELECT id, body FROM notes WHERE id > ? ORDER BY id"
		stock := e.query(e.ctx, e.outside, query, 0)
		wantTypes, err := stock.ColumnTypes()
		require.NoError(e, err)
		require.NoError(e, stock.Close())

		var late *sql.Rows
		e.commit(e.ctx, func(ctx context.Context) {
			rows := e.query(ctx, e.db, query, 0)
			defer rows.Close()
			for want := 1; want <= n; want++ {
				require.True(e, rows.Next())
				if want%100 == 3 { // between Next and Scan, with the same statement
					inner := e.query(ctx, e.db, query, 200)
					e.insert(ctx, e.db, want)
					require.NoError(e, inner.Close())
					types, err := rows.ColumnTypes()
					require.NoError(e, err)
					assert.Equal(e, wantTypes, types)
				}
				var id int
				var text sql.RawBytes
				require.NoError(e, rows.Scan(&id, &text))
				require.Equal(e, want, id)
				require.Equal(e, body(id), string(text))
			}
			assert.False(e, rows.Next())
			require.NoError(e, rows.Err())

			late = e.query(ctx, e.db, selectIDs)
		})
		ids, err := drain(late)
		require.NoError(e, err)
		assert.Equal(e, []int{3, 103, 203}, ids, "rows that are open at the commit stay readable")
	})
}

func TestReadAheadKeepsEveryResultSet(t *testing.T) {
	each(t, func(e *env) {
		e.exec(e.ctx, e.outside, "CREATE PROCEDURE two() BEGIN SELECT 1 AS a; SELECT 2 AS b, 3 AS c; END")
		e.commit(e.ctx, func(ctx context.Context) {
			rows := e.query(ctx, e.db, "CALL two()")
			defer rows.Close()
			e.insert(ctx, e.db, 1)
			var a, b, c int
			require.True(e, rows.Next())
			require.NoError(e, rows.Scan(&a))
			require.False(e, rows.Next())
			require.True(e, rows.NextResultSet())
			columns, err := rows.Columns()
			require.NoError(e, err)
			require.True(e, rows.Next())
			require.NoError(e, rows.Scan(&b, &c))
			assert.False(e, rows.NextResultSet())
			require.NoError(e, rows.Err())
			assert.Equal(e, []string{"b", "c"}, columns)
			assert.Equal(e, []int{1, 2, 3}, []int{a, b, c})
		})
	}, mysqlLike...)
}

func TestReadAheadLimitLosesNothing(t *testing.T) {
	each(t, func(e *env) {
		const n = 500
		e.fill(n)
		e.db = e.open(txguard.Config{}, "txguard_read_ahead_limit=4000")
		e.commit(e.ctx, func(ctx context.Context) {
			rows := e.query(ctx, e.db, selectIDs)
			assert.ErrorContains(e, e.tryInsert(ctx, e.db, n+1), "ReadAheadLimit")
			ids, err := drain(rows)
			require.NoError(e, err)
			assert.Equal(e, sequence(n), ids)
			e.insert(ctx, e.db, n+1)
		})
		e.kept(sequence(n + 1)...)
	})
}

func TestRaw(t *testing.T) {
	each(t, func(e *env) {
		e.db.SetMaxOpenConns(1)
		var stockType string
		stock, err := e.outside.Conn(e.ctx)
		require.NoError(e, err)
		require.NoError(e, stock.Raw(func(conn any) error { stockType = fmt.Sprintf("%T", conn); return nil }))
		require.NoError(e, stock.Close())
		raw := func(ctx context.Context, query string) error {
			return txguard.Raw(ctx, e.db, func(conn any) error {
				assert.Equal(e, stockType, fmt.Sprintf("%T", conn))
				if txguard.Depth(ctx) > 0 {
					assert.ErrorContains(e, e.tryInsert(ctx, e.db, 9), "in use by txguard.Raw")
				}
				_, err := conn.(driver.ExecerContext).ExecContext(ctx, query, nil)
				return err
			})
		}
		require.NoError(e, raw(e.ctx, "INSERT INTO items (id) VALUES (1)"))
		e.commit(e.ctx, func(ctx context.Context) {
			e.rollback(ctx, func(ctx context.Context) {
				require.NoError(e, raw(ctx, "INSERT INTO items (id) VALUES (2)"))
				assert.Error(e, raw(ctx, "INSERT INTO items (id) VALUES (2)"))
			})
			require.NoError(e, raw(ctx, "INSERT INTO items (id) VALUES (3)"))
		})
		err = e.transact(e.ctx, func(ctx context.Context) error {
			e.insert(ctx, e.db, 4)
			assert.ErrorIs(e, raw(ctx, "ROLLBACK"), txguard.ErrImplicitCommit)
			return nil
		})
		assert.ErrorIs(e, err, txguard.ErrTxAborted)

		explode := func(ctx context.Context) {
			assert.PanicsWithValue(e, "raw", func() { _ = txguard.Raw(ctx, e.db, func(any) error { panic("raw") }) })
		}
		explode(e.ctx)
		assert.ErrorIs(e, e.transact(e.ctx, func(ctx context.Context) error {
			e.insert(ctx, e.db, 5)
			explode(ctx)
			return nil
		}), txguard.ErrTxAborted)
		e.insert(e.ctx, e.db, 6)
		e.kept(1, 3, 6)
	})
}

func TestRowsThatAreClosedTwiceLeaveLaterRowsAlone(t *testing.T) {
	each(t, func(e *env) {
		e.insert(e.ctx, e.db, 1, 2)
		conn := e.conn()
		tx := e.begin(e.ctx, conn)
		var first driver.Rows
		require.NoError(e, conn.Raw(func(handle any) (err error) {
			if first, err = handle.(driver.QueryerContext).QueryContext(e.ctx, selectIDs, nil); err != nil {
				return err
			}
			return first.Close()
		}))
		later, err := tx.QueryContext(e.ctx, selectIDs)
		require.NoError(e, err)
		require.NoError(e, first.Close())
		ids, err := drain(later)
		require.NoError(e, err)
		assert.Equal(e, []int{1, 2}, ids)
	}, testdb.SQLite)
}
