package txguard

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/txguard/txguard/internal/dialect"
	"github.com/txguard/txguard/internal/replica"
	"github.com/txguard/txguard/internal/server"
	"github.com/txguard/txguard/internal/sqldb"
)

// A connector is all that txguard keeps for one [sql.DB]. Elsewhere it is called the DB's guard.
type connector struct {
	// Every statement reads the fields up to traits, which therefore lie together.
	linting
	hidden hiddenWrites
	// servers holds the primary and then the replicas.
	servers []*server.Server
	primary *server.Server
	// replicas is nil if the dialect has none.
	replicas *replica.Set
	// loans counts the connections that are on offer to callbacks.
	loans atomic.Int32
	// carried is set once some ctx may have a carrier for this DB.
	carried atomic.Bool
	// db is nil until the pool settings have moved from it; see adopt.go.
	db atomic.Pointer[sql.DB]
	adoption

	traits  *dialect.Traits
	driver  *connectorDriver
	dialect Dialect
	cfg     Config
	logger  *slog.Logger

	handleCount atomic.Int32
	// committers counts the handles that wait for BeforeCommit callbacks.
	committers atomic.Int32

	mu sync.Mutex
	// keepers are the handles made before the settings moved, which keep their connections while
	// idle, and peak is the most there have been. mu guards both.
	keepers map[*handle]struct{}
	peak    int

	slotLooks, lockLooks looks

	prepared server.Texts
	counters counters
	classes  classCache
}

func newConnector(d *guardDriver, dsn string) (*connector, error) {
	dsn, params, err := d.dialect.SplitDSN(strings.TrimSpace(dsn))
	if err != nil {
		return nil, err
	}
	cfg, err := d.cfg.resolve(params)
	if err != nil {
		return nil, err
	}
	g := &connector{
		dialect: d.dialect, traits: d.dialect.Traits(), cfg: cfg, logger: cfg.Logger,
		keepers: map[*handle]struct{}{},
	}
	g.driver = &connectorDriver{d, g}
	if g.traits.Replication == nil && len(cfg.Replicas) > 0 {
		return nil, errors.New("txguard: this dialect has no replicas; remove Config.Replicas or txguard_replicas")
	}

	if err := g.startLint(); err != nil {
		return nil, err
	}

	primary, err := dialect.OpenConnector(d.wrapped, dsn)
	if err != nil {
		return nil, err
	}
	g.primary = g.addServer(primary, dsn)
	for i, spec := range cfg.Replicas {
		if err := g.addReplica(dsn, strings.TrimSpace(spec)); err != nil {
			_ = g.Close()
			return nil, fmt.Errorf("txguard: replica %d: %w", i+1, err)
		}
	}
	g.watchReplicas()
	return g, nil
}

// addReplica adds the replica that spec, a DSN or a host:port, names.
func (g *connector) addReplica(primaryDSN, spec string) error {
	native, isNative := g.primary.Connector.(dialect.Native)
	var dsn string
	var err error
	switch {
	case !isAddress(spec):
		dsn, _, err = g.dialect.SplitDSN(spec)
	case !isNative:
		dsn, err = g.dialect.Relocate(primaryDSN, spec)
	default:
		if native, err = native.At(spec); err == nil {
			g.addServer(native, "")
		}
		return err
	}
	if err != nil {
		return err
	}
	connector, err := dialect.OpenConnector(g.driver.wrapped, dsn)
	if err == nil {
		g.addServer(connector, dsn)
	}
	return err
}

func (g *connector) addServer(connector driver.Connector, dsn string) *server.Server {
	s := server.New(g.dialect, connector, dsn, server.Options{
		CacheSize: g.cfg.StatementCache, Prepared: &g.prepared, Dialled: g.greet, EachParked: g.eachParked,
	})
	g.servers = append(g.servers, s)
	return s
}

// Driver implements [driver.Connector].
func (g *connector) Driver() driver.Driver { return g.driver }

// Connect implements [driver.Connector]. It dials nothing: a handle does that when it is used.
func (g *connector) Connect(context.Context) (driver.Conn, error) {
	h := &handle{guard: g}
	h.spare = &h.own
	if h.slots = h.oneSlot[:]; len(g.servers) > 1 {
		h.slots = make([]slot, len(g.servers))
	}
	for i, s := range g.servers {
		h.slots[i].pool = s.Pool
	}
	g.handleCount.Add(1)
	if h.keeper = g.db.Load() == nil; h.keeper {
		g.mu.Lock()
		g.keepers[h] = struct{}{}
		g.peak = max(g.peak, len(g.keepers))
		g.mu.Unlock()
	}
	return h, nil
}

// forget is called when h has been closed.
func (g *connector) forget(h *handle) {
	if h.keeper {
		g.mu.Lock()
		delete(g.keepers, h)
		g.mu.Unlock()
	}
	switch {
	case g.handleCount.Add(-1) > 0:
	case sqldb.Closing():
		g.windDown()
	case !g.closesHandles.Load():
		g.drain() // the stock driver would now have no connection
	}
}

func (g *connector) drain() {
	for _, s := range g.servers {
		s.Pool.Drain()
	}
}

// windDown stands in for Close, which some wrappers never call.
func (g *connector) windDown() {
	g.drain()
	g.rest()
	if err := g.stopLint(); err != nil {
		g.logger.Error(err.Error())
	}
}

// rest stops what runs in the background. A later use starts it again.
func (g *connector) rest() {
	if g.replicas != nil {
		g.replicas.Stop()
	}
}

// Close is called by [sql.DB.Close].
func (g *connector) Close() error {
	if g.replicas != nil {
		g.replicas.Close()
	}
	err := g.stopLint()
	for _, s := range g.servers {
		err = join(err, s.Close())
	}
	return err
}

// eachParked calls fn for each connection to s that an idle handle keeps.
func (g *connector) eachParked(s *server.Server, fn func(*server.Conn)) {
	g.eachKeeper(func(h *handle) {
		for i := range h.slots {
			if conn := h.slots[i].parked; conn != nil && conn.Server == s {
				fn(conn)
			}
		}
	})
}

// handleUse reports whether no handle is idle, and whether there have never been more.
func (g *connector) handleUse() (allBusy, atPeak bool) {
	allBusy = true
	g.eachKeeper(func(h *handle) {
		allBusy, atPeak = allBusy && !h.idle.Load(), len(g.keepers) == g.peak
	})
	return allBusy, atPeak
}

// eachKeeper calls fn for each of the keepers, with its lock and g's held.
func (g *connector) eachKeeper(fn func(*handle)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for h := range g.keepers {
		h.mu.Lock()
		fn(h)
		h.mu.Unlock()
	}
}
