package txguard

import "database/sql/driver"

// maxBoxed is the size of the largest value for which an allocation costs more than the copy.
const maxBoxed = 255

// byteCopies holds the []byte values of the app's rows, out of the driver's buffer, which another
// goroutine's statement may overwrite before the app has scanned them.
type byteCopies struct {
	// resets counts the calls of reset.
	resets int
	buffer []byte
	// boxes is nil until the result is long.
	boxes *boxes
}

// boxes holds values of each length. Making a slice a [driver.Value] allocates, and copying into one
// that already is does not.
type boxes struct {
	used   [maxBoxed + 1]int32
	values [maxBoxed + 1][]driver.Value
}

// reset gives up the copies made so far.
func (c *byteCopies) reset() {
	c.buffer = c.buffer[:0]
	if c.resets++; c.boxes != nil {
		clear(c.boxes.used[:])
	} else if c.resets > longResult {
		c.boxes = new(boxes)
	}
}

// keep replaces row's []byte values with copies, which are valid until the next reset.
func (c *byteCopies) keep(row []driver.Value) {
	for i := range row {
		switch b, _ := row[i].([]byte); {
		case len(b) == 0:
		case c.boxes != nil && len(b) <= maxBoxed:
			used, values := &c.boxes.used[len(b)], &c.boxes.values[len(b)]
			if int(*used) == len(*values) {
				*values = append(*values, make([]byte, len(b)))
			}
			row[i] = (*values)[*used]
			*used++
			copy(row[i].([]byte), b)
		default:
			start := len(c.buffer)
			c.buffer = append(c.buffer, b...)
			row[i] = c.buffer[start:len(c.buffer):len(c.buffer)]
		}
	}
}
