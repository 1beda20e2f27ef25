package postgres

import (
	"encoding/binary"
	"io"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// A pipe lies between pgx and its socket, above TLS. It sends queued commands with whatever pgx
// writes next, and keeps their replies from pgx.
//
// Each command goes as Parse, Bind and Execute with no Sync. So if one fails, the server skips
// everything up to the next Sync, and the statement behind it cannot run outside its transaction
// or savepoint.
type pipe struct {
	r io.Reader
	w io.Writer

	// queue holds the messages of queued commands, of which there are queued.
	queue  []byte
	queued int
	// awaited is the number of commands sent whose replies have not all come.
	awaited int

	// The message that is being read: header holds the first headerLen bytes of its type and
	// length, and body is the number of bytes left after those.
	header    [headerSize]byte
	headerLen int
	body      int
	hidden    bool
	// failed is set once a command has failed, and failure holds the server's message.
	failed  bool
	failure []byte
	// refusal is that message, decoded. pgx gets it as the socket's error and closes the
	// connection: a simple query behind the command would never get a reply.
	refusal atomic.Pointer[pgconn.PgError]
}

const (
	// headerSize is the size of a message's type and length.
	headerSize = 5
	// maxKeptBuffer is the size of the largest buffer that a pipe keeps.
	maxKeptBuffer = 16 << 10
)

func (p *pipe) push(command string) {
	// Encode fails only for a message of a gigabyte.
	p.queue, _ = (&pgproto3.Parse{Query: command}).Encode(p.queue)
	p.queue, _ = (&pgproto3.Bind{}).Encode(p.queue)
	p.queue, _ = (&pgproto3.Execute{}).Encode(p.queue)
	p.queued++
}

func (p *pipe) Write(b []byte) (int, error) {
	if p.queued == 0 {
		return p.w.Write(b)
	}
	// One write makes one packet, but a large statement is not worth copying for that.
	out, rest := p.queue, b
	if len(b) <= maxKeptBuffer {
		out, rest = append(out, b...), nil
	}
	p.awaited += p.queued
	if p.queue, p.queued = out[:0], 0; cap(out) > 2*maxKeptBuffer {
		p.queue = nil
	}
	_, err := p.w.Write(out)
	if err == nil && rest != nil {
		_, err = p.w.Write(rest)
	}
	if err != nil {
		// Not 0, which pgx would take to mean that the connection is as it was.
		return min(len(b), 1), err
	}
	return len(b), nil
}

func (p *pipe) Read(b []byte) (int, error) {
	for !p.failed || p.headerLen > 0 {
		n, err := p.r.Read(b)
		if p.awaited > 0 || p.headerLen > 0 {
			n = p.filter(b[:n])
		} else if whole := wholeMessages(b[:n]); whole < n {
			p.filter(b[whole:n]) // it hides nothing, but follows the last message
		}
		if n > 0 || err != nil || len(b) == 0 {
			return n, err
		}
	}
	return 0, p.refuse()
}

// refuse returns the error of the command that failed.
func (p *pipe) refuse() error {
	var response pgproto3.ErrorResponse
	if err := response.Decode(p.failure[len(p.header):]); err != nil {
		return err
	}
	p.refusal.Store(pgconn.ErrorResponseToPgError(&response))
	return p.refusal.Load()
}

// filter removes the replies to commands from b, and returns the length of what is left.
func (p *pipe) filter(b []byte) int {
	kept := 0
	for i := 0; i < len(b); {
		if p.headerLen == 0 {
			if p.failed {
				break
			}
			if p.awaited == 0 && kept == i {
				// Nothing is to be hidden or moved, so only the last message needs following.
				i += wholeMessages(b[i:])
				if kept = i; i == len(b) {
					break
				}
			}
			p.hidden = p.awaited > 0 && p.takes(b[i])
		}
		start := i
		if p.headerLen < len(p.header) {
			n := copy(p.header[p.headerLen:], b[i:])
			p.headerLen, i = p.headerLen+n, i+n
			p.body = max(int(binary.BigEndian.Uint32(p.header[1:]))-4, 0)
		}
		if p.headerLen == len(p.header) {
			n := min(p.body, len(b)-i)
			if p.body, i = p.body-n, i+n; p.body == 0 {
				p.headerLen = 0
			}
		}
		if p.failed {
			p.failure = append(p.failure, b[start:i]...)
		} else if !p.hidden {
			if kept != start {
				copy(b[kept:], b[start:i])
			}
			kept += i - start
		}
	}
	return kept
}

// wholeMessages returns the length of the messages at the start of b that also end in it.
func wholeMessages(b []byte) (n int) {
	for len(b)-n >= headerSize {
		size := 1 + int(binary.BigEndian.Uint32(b[n+1:]))
		if size < headerSize || size > len(b)-n {
			break
		}
		n += size
	}
	return n
}

// takes reports whether a message of this type, which came while commands are awaited, is theirs
// alone. Notices go on to pgx.
func (p *pipe) takes(messageType byte) bool {
	switch messageType {
	case '1', '2': // ParseComplete, BindComplete
		return true
	case 'C': // CommandComplete
		p.awaited--
		return true
	case 'E':
		p.failed = true
		return true
	}
	return false
}
