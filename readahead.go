package txguard

import (
	"bytes"
	"database/sql/driver"
	"fmt"
	"reflect"
	"slices"
)

// valueOverhead is about what a buffered value takes besides its text or bytes.
const valueOverhead = 32

// A resultSet is what has been read ahead of one result set.
type resultSet struct {
	names []string
	types []columnType
	rows  [][]driver.Value
}

// next moves the first row to dest, if there is one.
func (s *resultSet) next(dest []driver.Value) bool {
	if len(s.rows) == 0 {
		return false
	}
	copy(dest, s.rows[0])
	s.rows[0], s.rows = nil, s.rows[1:]
	return true
}

// columnType is all that the optional interfaces of [driver.Rows] say about a column.
type columnType struct {
	name                                           string
	scanType                                       reflect.Type
	length, precision, scale                       int64
	hasLength, hasPrecision, nullable, hasNullable bool
}

// columnTypeOf has database/sql's own defaults for the interfaces that rows lack.
func columnTypeOf(rows driver.Rows, i int) columnType {
	c := columnType{scanType: reflect.TypeFor[any]()}
	if rows, ok := rows.(driver.RowsColumnTypeDatabaseTypeName); ok {
		c.name = rows.ColumnTypeDatabaseTypeName(i)
	}
	if rows, ok := rows.(driver.RowsColumnTypeScanType); ok {
		c.scanType = rows.ColumnTypeScanType(i)
	}
	if rows, ok := rows.(driver.RowsColumnTypeLength); ok {
		c.length, c.hasLength = rows.ColumnTypeLength(i)
	}
	if rows, ok := rows.(driver.RowsColumnTypePrecisionScale); ok {
		c.precision, c.scale, c.hasPrecision = rows.ColumnTypePrecisionScale(i)
	}
	if rows, ok := rows.(driver.RowsColumnTypeNullable); ok {
		c.nullable, c.hasNullable = rows.ColumnTypeNullable(i)
	}
	return c
}

// readAhead frees the transaction's connection by reading the rest of the rows into memory. Past
// the limit it stops with an error, and the rows can still be read to their end. The caller has
// the turn.
func (r *rows) readAhead() error {
	t := r.level.tx
	limit := t.guard.cfg.ReadAheadLimit
	r.keepPlace()
	for r.live != nil {
		switch {
		case r.exhausted:
			if r.nextLiveSet() {
				r.describe()
			}
		case t.buffered.Load() > limit:
			return fmt.Errorf("txguard: the transaction's connection is busy with open rows, of which more than %d bytes "+
				"would have to be kept in memory; close them first, or raise Config.ReadAheadLimit", limit)
		default:
			if size := r.bufferRow(); size > 0 { // or else the rows may be the app's again
				r.size += size
				t.buffered.Add(size)
			}
		}
	}
	return nil
}

// vacate is readAhead for a caller that must have the connection: rows past the limit are lost,
// and their reader gets the error.
func (r *rows) vacate() {
	if err := r.readAhead(); err != nil {
		r.cutOff(err)
	}
}

// cutOff closes the driver's rows. If any may have been unread, their reader gets err.
func (r *rows) cutOff(err error) {
	r.keepPlace()
	if live, ok := r.live.(driver.RowsNextResultSet); !r.exhausted || ok && live.HasNextResultSet() {
		r.err = err
	}
	r.closeLive(nil)
}

// keepPlace saves what the app may still ask about its row, before the driver's rows move on.
func (r *rows) keepPlace() {
	if len(r.sets) == 0 {
		r.describe()
	}
	r.keepScannedRow()
}

// describe starts buffering the result set that the driver's rows are in.
func (r *rows) describe() {
	set := resultSet{names: slices.Clone(r.live.Columns())}
	for i := range set.names {
		set.types = append(set.types, columnTypeOf(r.live, i))
	}
	r.sets = append(r.sets, set)
	r.keepDecoder()
}

// bufferRow reads one row ahead, if there is one, and returns its size.
func (r *rows) bufferRow() int64 {
	set := &r.sets[len(r.sets)-1]
	row := make([]driver.Value, len(set.names))
	if err := r.live.Next(row); err != nil {
		r.stop(err)
		return 0
	}
	for i, value := range row {
		if b, ok := value.([]byte); ok && r.copiesBytes {
			row[i] = bytes.Clone(b)
		}
	}
	set.rows = append(set.rows, row)
	return int64(sizeOf(row))
}

// sizeOf returns about how much memory row takes.
func sizeOf(row []driver.Value) int {
	size := valueOverhead * (len(row) + 1)
	for _, value := range row {
		switch value := value.(type) {
		case []byte:
			size += len(value)
		case string:
			size += len(value)
		}
	}
	return size
}
