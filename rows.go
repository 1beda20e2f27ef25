package txguard

import (
	"database/sql/driver"
	"errors"
	"io"
	"reflect"
	"sync/atomic"
)

// rows are the driver's rows, or what was read ahead of them, and the call that they finish.
type rows struct {
	*call
	// turn is not nil while the rows are on a transaction's connection. It guards the fields from
	// live on, and the rest are the reader's alone.
	turn atomic.Pointer[turn]

	// names are the columns of the app's result set.
	names []string
	// read counts the app's rows until the result is long. If batches is set, it then uses batch.
	read    int32
	batches bool
	// bytes holds the []byte values of the app's row and of the batch, if copiesBytes says that the
	// driver would overwrite its own.
	copiesBytes bool
	bytes       byteCopies
	batch       batch

	// live is nil once the driver's rows are closed, and the call has finished.
	live driver.Rows
	// exhausted is set once live has said that its result set has no more rows.
	exhausted bool
	// sets holds what was read ahead. The app is in the first, and live in the last.
	sets []resultSet
	size int64
	// err comes after the last row.
	err error
	scanState
}

var (
	_ driver.RowsNextResultSet              = (*rows)(nil)
	_ driver.RowsColumnTypeDatabaseTypeName = (*rows)(nil)
	_ driver.RowsColumnTypeLength           = (*rows)(nil)
	_ driver.RowsColumnTypeNullable         = (*rows)(nil)
	_ driver.RowsColumnTypePrecisionScale   = (*rows)(nil)
	_ driver.RowsColumnTypeScanType         = (*rows)(nil)
)

// noCall stands in for the call of closed rows, which its handle has reused.
var noCall call

// newRows takes over a call that has returned the driver's rows.
func newRows(c *call) *rows {
	c.hasRows = true
	r := &rows{call: c, live: c.Rows, names: c.Rows.Columns()}
	if c.level != nil {
		c.level.tx.rows = r
		r.turn.Store(&c.level.tx.turn)
		r.copiesBytes = !c.conn.Abilities.CopiesBytes
		// A database in this process works out each row on demand, and the app may want no more.
		r.batches = !c.conn.Abilities.InProcess && c.lint == nil
	}
	return r
}

func (r *rows) Next(dest []driver.Value) error {
	if r.batch.hasRow() {
		r.batch.take(dest)
		return nil
	}
	if r.lint != nil {
		return r.nextLinted(func() error { return r.nextLocked(dest) }, func() []driver.Value { return dest })
	}
	if turn := r.turn.Load(); turn != nil {
		turn.Lock()
		defer turn.Unlock()
	}
	if r.sets != nil || r.copiesBytes || r.batches && r.read == longResult || !r.atLive() {
		return r.nextLocked(dest)
	}
	// The driver's row needs nothing more, and another call would cost a scan on SQLite 2%.
	r.read = min(r.read+1, longResult)
	if err := r.live.Next(dest); err != nil {
		r.stop(err)
		return r.endOfSet()
	}
	return nil
}

func (r *rows) nextLocked(dest []driver.Value) error {
	if len(r.sets) > 0 && r.sets[0].next(dest) {
		return nil
	}
	if !r.atLive() {
		return r.endOfSet()
	}
	if err := r.live.Next(dest); err != nil {
		r.stop(err)
		return r.endOfSet()
	}
	if r.copiesBytes {
		r.bytes.reset()
		r.bytes.keep(dest)
	}
	if r.read < longResult {
		r.read++
	} else if r.batches {
		r.fillBatch(dest)
	}
	return nil
}

// atLive reports whether the app's next row comes from the driver, once the buffer is empty.
func (r *rows) atLive() bool { return r.live != nil && !r.exhausted && len(r.sets) <= 1 }

func (r *rows) endOfSet() error {
	if len(r.sets) <= 1 && r.err != nil {
		return r.err
	}
	return io.EOF
}

// stop records why the driver gave no row.
func (r *rows) stop(err error) {
	if err == io.EOF { // compared as database/sql compares it
		r.exhausted = true
	} else {
		r.closeLive(err)
	}
}

// closeLive closes the driver's rows, which failed with err if that is not nil, and finishes the
// call.
func (r *rows) closeLive(err error) {
	closeErr := r.live.Close()
	r.live = nil
	if r.level != nil {
		r.level.tx.rows = nil
	}
	if err = orElse(err, closeErr); err == nil && r.plainRead {
		r.letGo()
	} else {
		r.err = orElse(r.finish(err), r.err)
	}
	r.turn.Store(nil)
}

func (r *rows) Close() error {
	c := r.call
	if c == &noCall {
		return r.err
	}
	if r.lint != nil {
		r.lint.Resumed()
		defer r.lint.Returned()
	}
	if turn := r.turn.Load(); turn != nil {
		turn.Lock()
		defer turn.Unlock()
	}
	if r.live != nil {
		r.closeLive(nil)
	}
	if r.level != nil && r.size > 0 {
		r.level.tx.buffered.Add(-r.size)
	}
	r.call, r.batch, r.sets = &noCall, batch{}, nil
	r.bytes.release()
	c.recycle()
	return r.err
}

func (r *rows) HasNextResultSet() bool {
	if turn := r.turn.Load(); turn != nil {
		turn.Lock()
		defer turn.Unlock()
	}
	live, ok := r.live.(driver.RowsNextResultSet)
	return len(r.sets) > 1 || ok && live.HasNextResultSet()
}

func (r *rows) NextResultSet() error {
	if turn := r.turn.Load(); turn != nil {
		turn.Lock()
		defer turn.Unlock()
	}
	r.batch = batch{}
	if len(r.sets) > 1 {
		r.sets = r.sets[1:]
		r.names = r.sets[0].names
		return nil
	}
	if r.live == nil || !r.nextLiveSet() {
		return orElse(r.err, io.EOF)
	}
	r.sets, r.names = nil, r.live.Columns()
	return nil
}

// nextLiveSet moves the driver's rows to their next result set, or else closes them.
func (r *rows) nextLiveSet() bool {
	err := io.EOF
	if live, ok := r.live.(driver.RowsNextResultSet); ok {
		err = live.NextResultSet()
	}
	switch {
	case err == nil:
		r.exhausted = false
	case errors.Is(err, io.EOF):
		r.closeLive(nil)
	default:
		r.closeLive(err)
	}
	return err == nil
}

func (r *rows) Columns() []string { return r.names }

// column returns the type of column i.
func (r *rows) column(i int) columnType {
	if turn := r.turn.Load(); turn != nil {
		turn.Lock()
		defer turn.Unlock()
	}
	if len(r.sets) > 0 {
		return r.sets[0].types[i]
	}
	return columnTypeOf(r.live, i)
}

func (r *rows) ColumnTypeDatabaseTypeName(i int) string { return r.column(i).name }
func (r *rows) ColumnTypeScanType(i int) reflect.Type   { return r.column(i).scanType }

func (r *rows) ColumnTypeLength(i int) (int64, bool) {
	c := r.column(i)
	return c.length, c.hasLength
}

func (r *rows) ColumnTypeNullable(i int) (nullable, ok bool) {
	c := r.column(i)
	return c.nullable, c.hasNullable
}

func (r *rows) ColumnTypePrecisionScale(i int) (precision, scale int64, ok bool) {
	c := r.column(i)
	return c.precision, c.scale, c.hasPrecision
}

// noRows is the reply to a query that was transaction control.
type noRows struct{}

func (noRows) Columns() []string         { return nil }
func (noRows) Close() error              { return nil }
func (noRows) Next([]driver.Value) error { return io.EOF }
