package txguard_test

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txguard/txguard"
	"github.com/txguard/txguard/internal/testdb"
	"github.com/txguard/txguard/sqlite"
)

func TestNestingNeverWaitsForASecondConnection(t *testing.T) {
	each(t, func(e *env) {
		const workers = 16
		for _, size := range []int{1, 4} {
			proxy := e.proxied()
			e.db.SetMaxOpenConns(size)
			e.db.SetMaxIdleConns(size)
			e.exec(e.ctx, e.db, "DELETE FROM items") // before the limit moves
			insert, err := e.db.PrepareContext(e.ctx, e.SQL("INSERT INTO items (id) VALUES (?)"))
			require.NoError(e, err)

			var all sync.WaitGroup
			for worker := range workers {
				all.Go(func() {
					id := 4 * worker
					early, err := e.db.ExecContext(e.ctx, e.SQL("INSERT INTO items (id) VALUES (?)"), id+1)
					if !assert.NoError(e, err) {
						return
					}
					assert.NoError(e, e.transact(e.ctx, func(ctx context.Context) error {
						txguard.AfterCommit(ctx, func(ctx context.Context) { assert.NoError(e, e.tryInsert(ctx, e.db, id+2)) })
						joined, err := insert.ExecContext(ctx, id+3)
						if err != nil {
							return err
						}
						return e.transact(ctx, func(ctx context.Context) error {
							// database/sql locks the handle that each came from, whoever has it now.
							for _, result := range []sql.Result{early, joined} {
								affected, err := result.RowsAffected()
								assert.NoError(e, err)
								assert.EqualValues(e, 1, affected)
							}
							return e.tryInsert(ctx, e.db, id+4)
						})
					}))
				})
			}
			all.Wait()
			require.NoError(e, insert.Close())
			e.kept(sequence(4 * workers)...)
			assert.LessOrEqual(e, proxy.Conns().Total, size, "no more connections than the limit, and none dialled twice")
			require.NoError(e, e.db.Close())
			e.eventually(func() bool { return proxy.Conns().Open == 0 }, "Close closes every connection")
		}
	}, networked...)
}

func TestPoolLimitCanChangeAfterItHasMoved(t *testing.T) {
	each(t, func(e *env) {
		blocked := func(ctx context.Context) bool {
			ctx, cancel := context.WithTimeout(txguard.Detach(ctx), 50*time.Millisecond)
			defer cancel()
			return e.db.PingContext(ctx) != nil
		}
		e.db.SetMaxOpenConns(1)
		e.commit(e.ctx, func(ctx context.Context) { assert.True(e, blocked(ctx)) })
		e.db.SetMaxOpenConns(2)
		e.commit(e.ctx, func(ctx context.Context) {
			require.NoError(e, e.db.PingContext(txguard.Detach(ctx)))
			e.commit(txguard.Detach(ctx), func(ctx context.Context) { assert.True(e, blocked(ctx)) })
		})
		e.db.SetMaxOpenConns(0)
		e.commit(e.ctx, func(ctx context.Context) {
			e.commit(txguard.Detach(ctx), func(ctx context.Context) {
				require.NoError(e, e.db.PingContext(txguard.Detach(ctx)))
			})
		})
	}, testdb.SQLite)
}

func TestLifetimeAndIdleSettingsKeepTheirMeaning(t *testing.T) {
	for name, set := range map[string]func(*sql.DB){
		"lifetime":  func(db *sql.DB) { db.SetConnMaxLifetime(50 * time.Millisecond) },
		"idle time": func(db *sql.DB) { db.SetConnMaxIdleTime(50 * time.Millisecond) },
		"no idle":   func(db *sql.DB) { db.SetMaxIdleConns(0) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newEnv(t, testdb.Get(t, testdb.Postgres))
			proxy := e.proxied()
			e.conn() // a handle that stays, so that only the setting can close the connection
			for id := range 3 {
				e.commit(e.ctx, func(ctx context.Context) { e.insert(ctx, e.db, id) })
			}
			assert.Equal(t, 1, proxy.Conns().Total)
			set(e.db)
			e.commit(e.ctx, func(ctx context.Context) { e.insert(ctx, e.db, 3) })
			e.eventually(func() bool { return proxy.Conns().Open == 0 }, "the connection is closed")
			e.commit(e.ctx, func(ctx context.Context) { e.insert(ctx, e.db, 4) })
			e.kept(0, 1, 2, 3, 4)
		})
	}
}

// inMemory returns an env whose table is lost if its one connection is closed.
func inMemory(t *testing.T) *env {
	db, err := sqlite.Open(":memory:", txguard.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	db.SetMaxOpenConns(1)
	e := &env{T: t, Server: &testdb.Server{Dialect: "sqlite"}, ctx: t.Context(), db: db, outside: db}
	e.exec(e.ctx, db, "CREATE TABLE items (id INTEGER PRIMARY KEY)")
	return e
}

// A fuse is a ctx that is cancelled once it has been asked a number of times whether it is.
type fuse struct {
	context.Context
	cancel func()
	left   atomic.Int32
}

func (f *fuse) Err() error {
	if f.left.Add(-1) < 0 {
		f.cancel()
	}
	return f.Context.Err()
}

func TestMemoryDatabaseSurvivesACancellationAtAnyStep(t *testing.T) {
	t.Parallel()
	for name, use := range map[string]func(context.Context, *sql.DB) error{
		"read": func(ctx context.Context, db *sql.DB) error { return db.QueryRowContext(ctx, selectIDs).Scan(new(int)) },
		"other": func(ctx context.Context, db *sql.DB) error {
			return db.QueryRowContext(ctx, "PRAGMA page_count").Scan(new(int))
		},
		"ping": func(ctx context.Context, db *sql.DB) error { return db.PingContext(ctx) },
		"begin": func(ctx context.Context, db *sql.DB) error {
			tx, err := db.BeginTx(ctx, nil)
			if err != nil {
				return err
			}
			return errors.Join(tx.QueryRowContext(ctx, selectIDs).Scan(new(int)), tx.Commit())
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := inMemory(t)
			e.insert(e.ctx, e.db, 1)
			for range 2 { // before the pool's limit has moved, and after
				for steps, blown := int32(0), true; blown; steps++ {
					f := &fuse{}
					f.Context, f.cancel = context.WithCancel(e.ctx)
					f.left.Store(steps)
					err := use(f, e.db)
					if blown = f.Context.Err() != nil; !blown {
						require.NoError(t, err)
						require.Positive(t, steps)
					}
					e.kept(1)
				}
				e.commit(e.ctx, func(context.Context) {})
			}
		})
	}
}

func TestMemoryDatabaseSurvivesTransactions(t *testing.T) {
	t.Parallel()
	e := inMemory(t)
	for id := 1; id <= 20; id++ {
		e.commit(e.ctx, func(ctx context.Context) {
			e.commit(ctx, func(ctx context.Context) { e.insert(ctx, e.db, id) })
		})
		ctx, cancel := context.WithCancel(e.ctx)
		assert.Error(t, e.transact(ctx, func(ctx context.Context) error {
			defer cancel()
			return e.tryInsert(ctx, e.db, -id)
		}))
	}
	e.kept(sequence(20)...)
}

func TestDeadIdleConnectionIsReplaced(t *testing.T) {
	each(t, func(e *env) {
		proxy := e.proxied()
		e.commit(e.ctx, func(ctx context.Context) { e.insert(ctx, e.db, 1) })
		proxy.CutAll()
		e.commit(e.ctx, func(ctx context.Context) { e.insert(ctx, e.db, 2) })
		proxy.CutAll()
		e.insert(e.ctx, e.db, 3)
		e.kept(1, 2, 3)
	}, mysqlLike...) // pgx does not look at a connection that was used in the last second
}
