package txguard

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/txguard/txguard/internal/dialect"
	"github.com/txguard/txguard/internal/replica"
	"github.com/txguard/txguard/internal/server"
)

// replicaWait is how long a read waits for a replica's pool before it turns to the primary.
const replicaWait = time.Second

func (g *connector) watchReplicas() {
	if g.traits.Replication == nil {
		return
	}
	servers := make([]replica.Server, len(g.servers))
	for i, s := range g.servers {
		servers[i] = replica.Server{Name: s.Name, Connector: s.Connector}
	}
	g.replicas = replica.New(replica.Options{
		Replication: g.traits.Replication, Primary: servers[0], Replicas: servers[1:],
		MaxLag: g.cfg.MaxReplicaLag, Logger: g.logger,
	})
}

// greet is called with each new connection.
func (g *connector) greet(ctx context.Context, conn *server.Conn) {
	if g.linter != nil {
		g.greetLint(ctx, conn)
	}
	if g.replicas != nil && conn.Server == g.primary {
		g.replicas.Greet(ctx, conn.Link.Conn())
	}
}

// A replicaUse is one read's, or one transaction's, use of a replica.
type replicaUse struct {
	replica *replica.Replica
	// answering is cancelled if the replica seems frozen, and present once that is beyond doubt.
	answering, present context.Context
	// failure is an error for which the replica should leave the rotation.
	failure error
	// settled is set once the replica has answered, and the work can no longer move.
	settled atomic.Bool
	ended   bool
}

func (u *replicaUse) end() {
	if !u.ended {
		u.ended = true
		u.replica.Done(u.failure)
	}
}

// tie returns a ctx that is also cancelled if the replica stops answering.
func (u *replicaUse) tie(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(u.answering, func() {
		if !u.settled.Load() {
			cancel()
			return
		}
		select {
		case <-u.present.Done():
			cancel()
		case <-ctx.Done():
		}
	})
	return ctx, func() {
		stop()
		cancel()
	}
}

// A visit is a call's stay on a replica, from when it is sent until its rows are closed.
type visit struct {
	use *replicaUse
	// ctx is the call's own, for which a tied one stands in meanwhile.
	ctx    context.Context
	cancel context.CancelFunc
}

// sendToReplica sends commands and then the call over c.conn. [call.leaveReplica] must follow.
func (c *call) sendToReplica(use *replicaUse, commands []string) error {
	c.visit = &visit{use: use, ctx: c.ctx}
	c.ctx, c.visit.cancel = use.tie(c.ctx)
	c.conn.Unproven = false // a new connection in its place could lead to another server
	return c.send(commands)
}

// leaveReplica ends the call's visit, which came to err, and returns the error for the app.
func (c *call) leaveReplica(err error) error {
	use := c.visit.use
	cutShort := c.ctx.Err() != nil
	c.visit.cancel()
	c.ctx, c.visit = c.visit.ctx, nil
	if c.level == nil {
		defer use.end()
	}
	switch {
	case err == nil || c.ctx.Err() != nil:
	case cutShort:
		c.conn.Hangup()
		return fmt.Errorf("txguard: replica %s stopped answering", c.conn.Server.Name)
	case dialect.FaultOf(c.handle.guard.dialect, err).Has(dialect.Conflict):
		use.failure = err // a read can only conflict with replay
	}
	return err
}

// connectReplica returns a connection to a replica that is fresh enough for ctx, or nil.
func (h *handle) connectReplica(ctx context.Context) (*server.Conn, *replicaUse) {
	replicas, route := h.guard.replicas, routingOf(ctx)
	switch {
	case route == routePrimary:
		return nil, nil
	case h.hasSession():
		replicas.FellBack(replica.SessionState)
		return nil, nil
	case route == routeStale:
		replicas.Warm(ctx)
	}
	need := replica.Need{Stale: route == routeStale, Session: replica.SessionOf(ctx)}
	r := replicas.Pick(need)
	if r == nil {
		return nil, nil
	}
	use := &replicaUse{replica: r, answering: r.Context(), present: r.PatientContext()}
	conn, err := h.identified(ctx, use)
	switch {
	case ctx.Err() != nil:
	case errors.Is(err, errPoolBusy):
		replicas.FellBack(replica.Busy)
	case err != nil:
		replicas.FellBack(replica.Failed)
		if use.answering.Err() == nil {
			use.failure = err
		}
	case r.Vouches(*conn.Identity, need):
		return conn, use
	case r.Disowns(*conn.Identity):
		conn.Hangup()
	}
	h.dropIfDead(r.Index() + 1)
	use.end()
	return nil, nil
}

var errPoolBusy = errors.New("txguard: no connection to spare")

// identified returns h's connection to the replica, once it is known which server it reaches.
func (h *handle) identified(ctx context.Context, use *replicaUse) (*server.Conn, error) {
	i := use.replica.Index() + 1
	h.dropIfDead(i)
	ctx, untie := use.tie(ctx)
	defer untie()
	waitCtx, stopWaiting := context.WithTimeoutCause(ctx, replicaWait, errPoolBusy)
	defer stopWaiting()
	conn, err := h.connect(ctx, waitCtx, i)
	if err != nil && err == waitCtx.Err() { // a failed dial may wrap the same error
		return nil, context.Cause(waitCtx)
	}
	if err != nil || conn.Identity != nil {
		return conn, err
	}
	identity, err := use.replica.Identify(ctx, conn.Link.Conn())
	if err != nil {
		conn.Hangup()
		return nil, err
	}
	conn.Identity = &identity
	return conn, nil
}

// dropIfDead frees h's place in the pool of server i, if its connection is dead.
func (h *handle) dropIfDead(i int) {
	if s := &h.slots[i]; s.active != nil && !s.active.Alive() {
		s.active.Hangup()
		s.giveBack()
	}
}

// readFromReplica tries a plain read on a replica. If that fails before the first row, for any
// reason, the primary must serve it: a view can hide a write, and some tables are not replicated.
func (h *handle) readFromReplica(c *call) (served bool, err error) {
	conn, use := h.connectReplica(c.ctx)
	if conn == nil {
		return false, nil
	}
	if err := conn.Convert(&c.Request); err != nil {
		use.end()
		return true, err
	}
	there := *c
	there.conn = conn
	if err = there.sendToReplica(use, nil); err != nil || !c.WantRows {
		err = there.finish(err)
	} else {
		there.Rows, err = withFirstRow(newRows(&there), conn.Abilities)
	}
	if err != nil && c.ctx.Err() == nil {
		h.guard.replicas.FellBack(replica.Failed)
		h.guard.noteRefusal(c, err)
		h.dropIfDead(use.replica.Index() + 1)
		return false, nil
	}
	if err == nil && c.runs() {
		h.guard.counters.replicaReads.Add(1)
	}
	use.settled.Store(true)
	h.unreserve() // only now: see [handle.suits]
	c.Result, c.Rows, c.numInput = there.Result, there.Rows, there.numInput
	return true, err
}

// withFirstRow returns r once its first row is known to be good, or the error that came instead.
func withFirstRow(r *rows, abilities dialect.Abilities) (driver.Rows, error) {
	if !abilities.Prefetches {
		r.describe()
		r.bufferRow()
	}
	if r.live == nil {
		return nil, r.err
	}
	return r, nil
}
