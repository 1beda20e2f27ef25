//go:build go1.27

package txguard

import (
	"bytes"
	"database/sql"
	"database/sql/driver"
	"reflect"
	"slices"

	"github.com/txguard/txguard/internal/dialect"
)

var _ driver.RowsColumnScanner = (*rows)(nil)

// scanState is the app's row between NextRow and ScanColumn.
type scanState struct {
	// scanner, if not nil, has the row. Otherwise row has, or rowErr says why not.
	scanner driver.RowsColumnScanner
	row     []driver.Value
	rowErr  error
	// decode, if not nil, does for row what the driver's own scanner would.
	decode dialect.Decoder

	// plain holds the types that the app scanned a long result's row into, as far as the driver
	// leaves those to database/sql. If that is all of them its scanner adds nothing, and unscanned
	// is set: later rows come as values, in batches. Both are the reader's alone.
	plain     []reflect.Type
	unscanned bool
}

func (r *rows) NextRow() error {
	if r.batch.hasRow() { // so no scanner has the row, and nobody else will touch it
		r.batch.take(r.row)
		return nil
	}
	if r.lint != nil {
		return r.nextLinted(r.nextRowLocked, r.scannedRow)
	}
	if turn := r.turn.Load(); turn != nil {
		turn.Lock()
		defer turn.Unlock()
	}
	return r.nextRowLocked()
}

func (r *rows) nextRowLocked() error {
	r.scanner, r.rowErr = nil, nil
	scanner, ok := r.live.(driver.RowsColumnScanner)
	r.unscanned = r.plain != nil && len(r.plain) == len(r.names)
	if !ok || r.unscanned || !r.atLive() || len(r.sets) > 0 && len(r.sets[0].rows) > 0 {
		width := len(r.names)
		r.row = slices.Grow(r.row[:0], width)[:width]
		return r.nextLocked(r.row)
	}
	if err := scanner.NextRow(); err != nil {
		r.stop(err)
		return r.endOfSet()
	}
	r.scanner, r.read = scanner, min(r.read, longResult)+1
	return nil
}

func (r *rows) ScanColumn(ctx driver.ScanContext, i int, dest any) error {
	if r.unscanned && r.plain[i] == reflect.TypeOf(dest) {
		return sql.ConvertAssign(ctx, dest, r.row[i])
	}
	if turn := r.turn.Load(); turn != nil {
		turn.Lock()
		defer turn.Unlock()
	}
	if r.scanner == nil {
		if r.rowErr != nil {
			return r.rowErr
		}
		if r.decode != nil && len(r.sets) > 0 {
			if decoded, err := r.decode(r.sets[0].types[i].name, r.row[i], dest); decoded {
				return err
			}
		}
		return sql.ConvertAssign(ctx, dest, r.row[i])
	}
	if r.read == longResult && r.batches && i == len(r.plain) {
		if link, decodes := r.conn.Link.(dialect.Decoding); decodes && !link.Decodes(dest) {
			r.plain = append(r.plain, reflect.TypeOf(dest))
		}
	}
	err := r.scanner.ScanColumn(ctx, i, dest)
	if raw, ok := dest.(*sql.RawBytes); ok && err == nil && r.level != nil {
		*raw = bytes.Clone(*raw) // another statement may overwrite the driver's buffer
	}
	return err
}

// scannedRow returns a copy of the app's row, and leaves the app to scan it from the driver.
func (r *rows) scannedRow() []driver.Value {
	state := r.scanState
	defer func() { r.scanState = state }()
	r.keepScannedRow()
	return r.row
}

// keepDecoder is called before the driver's rows are read ahead.
func (r *rows) keepDecoder() {
	_, scans := r.live.(driver.RowsColumnScanner)
	if link, decodes := r.conn.Link.(dialect.Decoding); scans && decodes && r.decode == nil {
		r.decode = link.Decoder()
	}
}

// keepScannedRow takes the app's row from the driver, which is about to move on.
func (r *rows) keepScannedRow() {
	if r.scanner == nil {
		return
	}
	r.row = make([]driver.Value, len(r.scanner.Columns()))
	for i := range r.row {
		var value any
		r.rowErr = orElse(r.rowErr, r.scanner.ScanColumn(driver.ScanContext{}, i, &value))
		r.row[i] = value
	}
	r.scanner = nil
}
