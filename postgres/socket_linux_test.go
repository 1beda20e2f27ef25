package postgres

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// eachSocket calls test with both ends of each kind of connection, and the socket for the near one.
func eachSocket(t *testing.T, test func(t *testing.T, s io.Writer, near, far net.Conn)) {
	for network, address := range map[string]string{"tcp": "127.0.0.1:0", "unix": "@txguard-" + strconv.Itoa(os.Getpid())} {
		t.Run(network, func(t *testing.T) {
			listener, err := net.Listen(network, address)
			require.NoError(t, err)
			defer listener.Close()
			near, err := net.Dial(network, listener.Addr().String())
			require.NoError(t, err)
			defer near.Close()
			far, err := listener.Accept()
			require.NoError(t, err)
			defer far.Close()
			s := socketOf(near)
			require.IsType(t, &socket{}, s)
			test(t, s, near, far)
		})
	}
}

func TestSocketLosesNothingWhenItIsFull(t *testing.T) {
	eachSocket(t, func(t *testing.T, s io.Writer, near, far net.Conn) {
		source := rand.NewChaCha8([32]byte{})
		var sent []byte
		write := func() error {
			b := make([]byte, rand.New(source).IntN(maxShortWrite+100))
			_, _ = source.Read(b)
			n, err := s.Write(b)
			require.Equal(t, err == nil, n == len(b))
			sent = append(sent, b[:n]...)
			return err
		}
		require.NoError(t, near.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
		var err error
		for err == nil {
			err = write()
		}
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)

		require.NoError(t, near.SetWriteDeadline(time.Time{}))
		received := make(chan []byte)
		go func() {
			all, _ := io.ReadAll(far)
			received <- all
		}()
		for range 1000 {
			require.NoError(t, write())
		}
		require.NoError(t, near.Close())
		assert.True(t, bytes.Equal(sent, <-received))
	})
}

func TestSocketFailsAsItsConnectionWould(t *testing.T) {
	eachSocket(t, func(t *testing.T, s io.Writer, near, far net.Conn) {
		fails := func(want error) {
			t.Helper()
			n, err := s.Write([]byte("x"))
			assert.Zero(t, n)
			assert.ErrorIs(t, err, want)
		}
		require.NoError(t, near.SetDeadline(time.Now().Add(-time.Second))) // as pgx cancels
		fails(os.ErrDeadlineExceeded)
		require.NoError(t, near.SetDeadline(time.Time{}))
		require.NoError(t, near.(interface{ CloseWrite() error }).CloseWrite())
		fails(syscall.EPIPE)
		require.NoError(t, near.Close())
		fails(net.ErrClosed)
		received, err := io.ReadAll(far)
		require.NoError(t, err)
		assert.Empty(t, received)
	})
}

func TestSocketOrdersGoroutinesForTheRaceDetector(t *testing.T) {
	eachSocket(t, func(t *testing.T, s io.Writer, _, far net.Conn) {
		written := false
		go func() {
			written = true
			_, _ = s.Write([]byte("x"))
		}()
		_, err := far.Read(make([]byte, 1))
		require.NoError(t, err)
		assert.True(t, written)
	})
}

func TestSocketLeavesTheAppsOwnConnectionAlone(t *testing.T) {
	eachSocket(t, func(t *testing.T, _ io.Writer, near, _ net.Conn) {
		type bare interface {
			io.Writer
			syscall.Conn
		}
		own := &struct{ bare }{near.(bare)}
		assert.Same(t, own, socketOf(own))
	})
}
