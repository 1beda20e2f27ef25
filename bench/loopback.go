package main

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/txguard/txguard"
)

// A scenario is a job in which txguard has few round trips to save, so that its own cost shows.
type scenario struct {
	name, title   string
	workers, pool int
	// orders is the number that the job inserts, before a run is shrunk.
	orders int
	// rounds is enough to tell a percent or two.
	rounds int
	op     func(*client) operation
}

// longTransaction is a number of statements beside which a saved BEGIN counts for little.
const longTransaction = 100

var scenarios = []scenario{
	{"read", "Point read", 1, 1, 0, 800, (*client).pointRead},
	{"prepared", "Prepared point read", 1, 1, 0, 800, (*client).preparedRead},
	{"joined-reads", "100 point reads in a transaction", 1, 1, 0, 600, (*client).joinedReads},
	{"joined-writes", "100 INSERTs in a transaction", 1, 1, longTransaction, 300, (*client).joinedWrites},
	{"scan", "Scan of 100,000 rows", 1, 1, 0, 600, (*client).scanOutside},
	{"scan-tx", "The scan in a transaction", 1, 1, 0, 600, (*client).scanInside},
	{"bulk", "INSERT of 1,000 rows", 1, 1, 1000, 250, (*client).bulkInsert},
	{"crowd", "Point reads, 256 goroutines on 16 connections", 256, 16, 0, 150, (*client).pointRead},
}

const (
	nameStock = "stock"
	// nameControl is the stock driver again. It shows how far equal contenders differ.
	nameControl = "stock again"
	nameBefore  = "txguard before Transaction"
	nameAfter   = "txguard after Transaction"
)

func loopbackContestName(sc scenario, s setup) string { return "loopback/" + sc.name + "/" + s.name }

func loopbackContests() (contests []contest) {
	for _, s := range allSetups {
		for _, sc := range scenarios {
			c := contest{
				name: loopbackContestName(sc, s), workers: sc.workers, rounds: sc.rounds, heat: 10, slice: 4 * time.Millisecond,
				prepare: func(ctx context.Context, a *arena, f *field) error { return sc.enter(ctx, a, f, s) },
			}
			if sc.workers > 1 {
				c.slice = 100 * time.Millisecond // or most of a turn would be starting them
			}
			contests = append(contests, c)
		}
	}
	return contests
}

func (sc scenario) enter(ctx context.Context, a *arena, f *field, s setup) error {
	shop, outside, err := a.shop(ctx, f, s.server)
	if err != nil {
		return err
	}
	orders := sc.orders / a.shrink
	if orders > 0 {
		f.ledger = shop.orderLedger(outside, orders)
	}
	for _, who := range []struct {
		name string
		kind driverKind
	}{{nameStock, stock}, {nameControl, stock}, {nameSqlmw, intercepted}, {nameBefore, guarded}, {nameAfter, adopted}} {
		db, err := f.open(ctx, who.kind, shop.Server, sc.pool, s.params...)
		if err != nil {
			return err
		}
		f.enter(who.name, sc.op(&client{shop, textsFor(shop.Server), db, who.kind, orders}))
	}
	return nil
}

// A client is one contender's DB.
type client struct {
	*shop
	texts *texts
	db    *sql.DB
	kind  driverKind
	// orders is the number that each job must insert.
	orders int
}

// transaction gives fn the DB itself under [txguard.Transaction], so that its statements join.
func (c *client) transaction(ctx context.Context, fn func(context.Context, querier) error) error {
	if c.kind != adopted {
		return inTx(ctx, c.db, fn)
	}
	return txguard.Transaction(ctx, c.db, func(ctx context.Context, _ *sql.Tx) error { return fn(ctx, c.db) })
}

func (c *client) reader(s sqlSession) operation {
	var st store = plainStore{byHand{sqlSession: s}}
	return func(ctx context.Context) error { return readAny(ctx, c.shop, st) }
}

func (c *client) pointRead() operation { return c.reader(sqlSession{texts: c.texts, on: c.db}) }

func (c *client) preparedRead() operation {
	stmt, err := c.db.Prepare(c.texts[getProduct])
	if err != nil {
		return func(context.Context) error { return err }
	}
	return c.reader(sqlSession{prepared: []*sql.Stmt{getProduct: stmt}})
}

func (c *client) joinedReads() operation {
	return c.inTransaction(func(ctx context.Context, q querier) error {
		read := c.reader(sqlSession{texts: c.texts, on: q})
		for range longTransaction {
			if err := read(ctx); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *client) joinedWrites() operation {
	return c.inTransaction(func(ctx context.Context, q querier) error {
		st := plainStore{byHand{sqlSession: sqlSession{texts: c.texts, on: q}}}
		for range c.orders {
			if err := st.write(ctx, c.newOrder()); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *client) inTransaction(fn func(context.Context, querier) error) operation {
	return func(ctx context.Context) error { return c.transaction(ctx, fn) }
}

func (c *client) scanOutside() operation {
	return func(ctx context.Context) error { return c.scan(ctx, c.db) }
}

func (c *client) scanInside() operation { return c.inTransaction(c.scan) }

func (c *client) scan(ctx context.Context, q querier) error {
	rows, err := q.QueryContext(ctx, c.SQL("SELECT id, name, price FROM products WHERE price > ?"), 0)
	if err != nil {
		return err
	}
	defer rows.Close()
	var p Product
	var sum int64
	for rows.Next() {
		if err := rows.Scan(&p.ID, &p.Name, &p.Price); err != nil {
			return err
		}
		sum += p.ID
	}
	n := int64(c.products)
	return errors.Join(rows.Err(), p.check(p.ID), expect("the sum of the ids", sum, n*(n+1)/2))
}

func (c *client) bulkInsert() operation {
	query := c.SQL(insert("orders", c.orders, func(int) string { return "(?, ?, ?)" }))
	args := make([]any, 0, 3*c.orders)
	return func(ctx context.Context) error {
		args = args[:0]
		for range c.orders {
			o := c.newOrder()
			args = append(args, o.ID, o.ProductID, o.Note)
		}
		return errorOf(c.db.ExecContext(ctx, query, args...))
	}
}
