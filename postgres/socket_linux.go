package postgres

import (
	"io"
	"net"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Writing to a server on the same machine runs its side of the network too, and wakes it. That
// takes long enough for Go's scheduler to think the call blocked, and to wake another thread for
// the goroutine that database/sql leaves behind each query. A call that cannot block need not tell
// the scheduler.
//
// Reads must still tell it, since that wakes the thread which preempts goroutines.

// maxShortWrite bounds the time for which a write keeps other goroutines off its thread.
const maxShortWrite = 4 << 10

// beforeShortWrite is nil except under the race detector.
var beforeShortWrite func()

// A socket makes short writes without the scheduler, and leaves to conn whatever would wait or fail.
type socket struct {
	conn io.Writer
	raw  syscall.RawConn
	// send sends as much of unsent as there is room for.
	send   func(fd uintptr) bool
	unsent []byte
}

// socketOf returns a faster w if that is a bare socket, and otherwise w.
func socketOf(w io.Writer) io.Writer {
	switch w.(type) {
	case *net.TCPConn, *net.UnixConn: // not a type that embeds one, which may have its own Write
	default:
		return w
	}
	raw, err := w.(syscall.Conn).SyscallConn()
	if err != nil {
		return w
	}
	s := &socket{conn: w, raw: raw}
	s.send = func(fd uintptr) bool {
		n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(unsafe.SliceData(s.unsent))),
			uintptr(len(s.unsent)), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0)
		if errno == 0 {
			s.unsent = s.unsent[n:]
		}
		return true
	}
	return s
}

func (s *socket) Write(b []byte) (int, error) {
	if len(b) > maxShortWrite {
		return s.conn.Write(b)
	}
	if beforeShortWrite != nil {
		beforeShortWrite()
	}
	s.unsent = b
	_ = s.raw.Write(s.send) // conn will find that it is closed, or past its deadline
	sent := len(b) - len(s.unsent)
	if s.unsent = nil; sent == len(b) {
		return sent, nil
	}
	n, err := s.conn.Write(b[sent:])
	return sent + n, err
}
