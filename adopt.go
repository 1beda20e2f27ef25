package txguard

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/txguard/txguard/internal/sqldb"
)

// database/sql takes a slot in its pool for a nested BeginTx or a joined statement before a driver
// hears of it, so n busy transactions would hang a pool of n. The first Transaction or Scope
// therefore adopts the DB: its settings move to our pools of real connections, and its handles
// become unlimited and give their connections back after each use.

// unlimitedHandles is the limit that an adopted DB shows. Any other was set by the app since.
const unlimitedHandles = math.MaxInt32

var errNotGuarded = errors.New(`txguard: this sql.DB does not use txguard; ` +
	`open it with a driver such as "txguard-pgx", and pass contexts through any wrapper`)

type adoption struct {
	// seen is what the DB's settings were when we last left them.
	seen atomic.Pointer[sqldb.Sight]
	// validated is set once a handle has been told that it is back in database/sql's pool.
	validated atomic.Bool
	// resets is set once a handle has been told that it is leaving that pool again.
	resets atomic.Bool

	adopting sync.Mutex
	// applied is what our pools were last given. adopting guards it.
	applied sqldb.Settings
	// closesHandles is set under a wrapper that hides IsValid. Close is then the only sign that a
	// handle is free, so the DB must keep none idle.
	closesHandles atomic.Bool
}

// guardOf returns db's connector. It waits for a slot only under a wrapper that hides it.
func guardOf(ctx context.Context, db *sql.DB) (*connector, error) {
	if db == nil {
		return nil, errors.New("txguard: nil *sql.DB")
	}
	if d, ok := db.Driver().(*connectorDriver); ok {
		return d.guard, nil
	}
	if g := sqldb.ConnectorOf[connector](db); g != nil {
		return g, nil
	}
	var g *connector
	err := shake(ctx, db, func(_ context.Context, h *handle) error {
		g = h.guard
		return nil
	})
	return g, err
}

// adopt moves db's pool settings to g, or looks at them again.
func (g *connector) adopt(db *sql.DB) {
	if g.db.Load() == db && g.adopted() {
		return
	}
	if g.follow(db); g.validated.Load() {
		return
	}
	if conn, err := db.Conn(context.Background()); err == nil && conn.Close() == nil && !g.validated.Load() {
		g.adopting.Lock()
		g.closesHandles.Store(true)
		g.seen.Store(nil)
		g.adopting.Unlock()
		g.follow(db)
		g.awaitClose(db)
	}
}

// awaitClose looks now and then whether db has been closed. Nothing tells us of that if db keeps
// no handles, and its wrapper hides our connector.
func (g *connector) awaitClose(db *sql.DB) {
	const interval = 100 * time.Millisecond
	time.AfterFunc(interval, func() {
		switch {
		case g.db.Load() != db:
		case g.handleCount.Load() == 0 && sqldb.Closed(db):
			g.windDown()
		default:
			g.awaitClose(db)
		}
	})
}

// outlive lifts the limit of an adopted DB that has been closed, so that it does not bind the next
// DB to share g.
func (g *connector) outlive() {
	if db := g.db.Load(); db != nil && sqldb.Closed(db) {
		g.adopting.Lock()
		defer g.adopting.Unlock()
		if wanted := g.applied; g.db.Load() == db {
			wanted.MaxOpen = 0
			g.applyLocked(wanted)
		}
	}
}

func (g *connector) applyLocked(settings sqldb.Settings) {
	g.applied = settings
	for _, s := range g.servers {
		s.Pool.Configure(settings)
	}
}

// adopted reports whether the DB has been adopted, and if so follows changes to its settings.
func (g *connector) adopted() bool {
	db := g.db.Load()
	if db != nil && !g.seen.Load().Current() {
		g.follow(db)
	}
	return db != nil
}

func (g *connector) follow(db *sql.DB) {
	g.adopting.Lock()
	defer g.adopting.Unlock()
	left := sqldb.Look(db).Settings()
	wanted := left
	if left.MaxOpen == unlimitedHandles {
		wanted.MaxOpen = g.applied.MaxOpen
	}
	if g.closesHandles.Load() && left.MaxIdle == 0 {
		wanted.MaxIdle = g.applied.MaxIdle
	}
	g.applyLocked(wanted)
	if g.db.Swap(db) == nil {
		g.eachKeeper((*handle).unparkLocked)
	}

	db.SetMaxOpenConns(unlimitedHandles)
	left.MaxOpen = unlimitedHandles
	if g.closesHandles.Load() {
		db.SetMaxIdleConns(0)
		left.MaxIdle = 0
	}
	sight := sqldb.Look(db)
	if sight.Settings() != left {
		sight = nil // the app has changed them meanwhile
	}
	g.seen.Store(sight)
}
