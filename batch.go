package txguard

import (
	"database/sql/driver"
	"slices"
)

// A long result in a transaction is taken from the driver a few rows at a time. The reader then
// seldom needs the turn, and the driver's code and the app's each run in a tight loop.

const (
	// longResult is the number of rows after which batches repay their memory.
	longResult = 64
	// batchSize is the size at which a batch is full. It is less than a server holds back before
	// it sends, so a row that has come waits little for those behind it.
	batchSize = 4 << 10
)

// A batch holds the rows that come next, ahead of any that were read ahead. It is its reader's
// alone, and needs no turn.
type batch struct {
	// values are those of whole rows, of which the app has had the first taken.
	values []driver.Value
	taken  int
}

func (b *batch) hasRow() bool { return b.taken < len(b.values) }

// take moves the first row to dest.
func (b *batch) take(dest []driver.Value) {
	for i, value := range b.values[b.taken:][:len(dest)] {
		dest[i] = value
	}
	b.taken += len(dest)
}

// fillBatch reads the rows that follow last, which the app is about to get. The caller has the turn.
func (r *rows) fillBatch(last []driver.Value) {
	if len(last) == 0 {
		return // rows without columns could not be counted
	}
	r.keepPlace()
	values := slices.Grow(r.batch.values[:0], batchSize/valueOverhead+len(last))
	for size := sizeOf(last); size < batchSize; {
		row := values[len(values):][:len(last)]
		if err := r.live.Next(row); err != nil {
			r.stop(err)
			break
		}
		values = values[:len(values)+len(row)]
		if r.copiesBytes {
			size += r.bytes.keep(row)
		} else {
			size += sizeOf(row)
		}
	}
	r.batch = batch{values: values}
}
