package txguard

import (
	"cmp"
	"context"
	"database/sql/driver"

	"github.com/txguard/txguard/internal/pool"
	"github.com/txguard/txguard/internal/server"
)

// A slot is a handle's connection to one server.
type slot struct {
	pool *pool.Pool[*server.Conn]
	// active is the connection that this checkout has used.
	active *server.Conn
	// loan, if not nil, is where active came from.
	loan *loan
	// parked is a connection that the handle has and has not used in this checkout. Its handle's
	// lock guards it, since adopting the DB takes it away.
	parked *server.Conn
}

// connect returns h's connection to the guard's server number i. It waits for one until waitCtx
// is done, and dials with ctx.
func (h *handle) connect(ctx, waitCtx context.Context, i int) (*server.Conn, error) {
	slot := &h.slots[i]
	if conn := slot.active; conn != nil && conn.Link != nil {
		return conn, nil
	}
	if slot.active != nil || h.broken {
		return nil, driver.ErrBadConn
	}
	var conn *server.Conn
	if h.reserved != nil && i == 0 {
		conn, h.reserved = h.reserved, nil
	} else if h.parks {
		h.mu.Lock()
		conn, slot.parked = slot.parked, nil
		h.mu.Unlock()
		h.parks = len(h.slots) > 1
	}
	if conn == nil {
		if !h.guard.seen.Load().Current() {
			h.guard.adopted() // to follow the change to the pool's settings
		}
		var err error
		if i == 0 && h.guard.loans.Load() > 0 {
			conn, err = h.borrow(waitCtx)
		} else {
			conn, err = slot.pool.Get(waitCtx, nil)
		}
		if err != nil {
			return nil, err
		}
	}
	slot.active = conn
	if err := conn.Ready(ctx); err != nil {
		h.setAside(slot) // if only ctx has ended, the connection may hold a whole database
		return nil, err
	}
	return conn, nil
}

// borrow gets the connection that is lent to ctx, or one from the primary's pool if none is or that
// comes first.
func (h *handle) borrow(ctx context.Context) (conn *server.Conn, err error) {
	var free chan *server.Conn
	lent := h.guard.loanIn(ctx)
	if lent != nil {
		free = lent.free
	}
	select {
	case conn = <-free:
	default:
		if conn, err = h.guard.primary.Pool.Get(ctx, free); err != nil {
			return nil, err
		}
	}
	h.slots[0].loan = lent // whichever it got, the lender will have one
	return conn, nil
}

// giveBack returns the active connection to where it came from.
func (s *slot) giveBack() {
	if s.loan != nil {
		s.loan.giveBack(s.active)
	} else {
		s.pool.Put(s.active)
	}
	s.active, s.loan = nil, nil
}

// giveUp frees the slot of a connection that is dead.
func (h *handle) giveUp(s *slot) {
	s.active.Hangup()
	s.giveBack()
	h.broken = true
}

// putAway sets the active connections aside or, once the DB has been adopted, gives all back.
func (h *handle) putAway() {
	for i := range h.slots {
		if s := &h.slots[i]; s.active != nil {
			if s.loan != nil || !s.active.VettedWhenReady() {
				s.active.Vet()
			}
			h.setAside(s)
		}
	}
	h.unreserve()
	if h.parks && h.guard.db.Load() != nil {
		h.unpark()
	}
}

// setAside gives back the active connection, but parks it while its pool would keep none idle.
func (h *handle) setAside(s *slot) {
	if h.guard.db.Load() != nil || s.active.Link == nil || s.loan != nil {
		s.giveBack()
		return
	}
	h.mu.Lock()
	s.parked, s.active, h.parks = s.active, nil, true
	h.mu.Unlock()
	if h.guard.db.Load() != nil { // it was adopted meanwhile
		h.unpark()
	}
}

func (h *handle) unpark() {
	if h.parks {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.unparkLocked()
		h.parks = false
	}
}

func (h *handle) unparkLocked() {
	for i := range h.slots {
		if s := &h.slots[i]; s.parked != nil {
			s.pool.Put(s.parked)
			s.parked = nil
		}
	}
}

// hasSession reports whether the connection that h would use on the primary has session state.
func (h *handle) hasSession() bool {
	if conn := cmp.Or(h.slots[0].active, h.reserved); conn != nil || h.stateful {
		return h.stateful || conn.Session
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if conn := h.slots[0].parked; conn != nil {
		return conn.Session
	}
	return h.guard.primary.Pool.Next(func(conn *server.Conn) bool { return conn.Session })
}
