package txguard

import (
	"database/sql/driver"
	"sync"
)

// maxBoxed is the size of the largest value for which an allocation costs more than the copy.
const maxBoxed = 255

// byteCopies holds the []byte values of the app's rows, out of the driver's buffer, which another
// goroutine's statement may overwrite before the app has scanned them.
type byteCopies struct {
	buffer []byte
	// boxes is nil until bytes have been given up once, since most results have only one row.
	boxes *boxes
}

// boxes holds values of each length. Making a slice a [driver.Value] allocates, and copying into one
// that already is does not.
type boxes struct {
	round    uint32
	ofLength [maxBoxed + 1]struct {
		values []driver.Value
		// used is the number of values that were given out in round.
		used, round uint32
	}
}

// take returns a value that has not been given out in this round.
func (b *boxes) take(length int) driver.Value {
	fitting := &b.ofLength[length]
	if fitting.round != b.round {
		fitting.used, fitting.round = 0, b.round
	}
	if int(fitting.used) == len(fitting.values) {
		fitting.values = append(fitting.values, make([]byte, length))
	}
	fitting.used++
	return fitting.values[fitting.used-1]
}

var spareBoxes = sync.Pool{New: func() any { return new(boxes) }}

// reset gives up the copies made so far.
func (c *byteCopies) reset() {
	if c.boxes == nil && c.buffer != nil {
		c.boxes = spareBoxes.Get().(*boxes)
	}
	c.buffer = c.buffer[:0]
	if c.boxes != nil {
		c.boxes.round++
	}
}

// release gives up the copies, and leaves their memory to other rows.
func (c *byteCopies) release() {
	if c.boxes != nil {
		spareBoxes.Put(c.boxes)
		c.boxes = nil
	}
}

// keep replaces row's []byte values with copies, which are valid until they are given up. It returns
// [sizeOf] row, to save a second pass.
func (c *byteCopies) keep(row []driver.Value) int {
	size := valueOverhead * (len(row) + 1)
	for i := range row {
		switch b := row[i].(type) {
		case string:
			size += len(b)
		case []byte:
			size += len(b)
			if len(b) == 0 {
				continue
			}
			if c.boxes == nil || len(b) > maxBoxed {
				start := len(c.buffer)
				c.buffer = append(c.buffer, b...)
				row[i] = c.buffer[start:len(c.buffer):len(c.buffer)]
			} else {
				row[i] = c.boxes.take(len(b))
				copy(row[i].([]byte), b)
			}
		}
	}
	return size
}
