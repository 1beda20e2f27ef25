package postgres

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// choppedReader gives its bytes in pieces of random sizes, as a network may.
type choppedReader struct {
	io.Reader
	random *rand.Rand
}

func (r choppedReader) Read(b []byte) (int, error) {
	return r.Reader.Read(b[:min(len(b), 1+r.random.IntN(4<<r.random.IntN(5)))])
}

func encode(t *testing.T, messages ...pgproto3.BackendMessage) (b []byte) {
	for _, message := range messages {
		var err error
		b, err = message.Encode(b)
		require.NoError(t, err)
	}
	return b
}

func TestPipeHidesOnlyItsOwnReplies(t *testing.T) {
	t.Parallel()
	parsed, bound := &pgproto3.ParseComplete{}, &pgproto3.BindComplete{}
	done := &pgproto3.CommandComplete{CommandTag: []byte("DONE")}
	notice := &pgproto3.NoticeResponse{Message: "12CE"}
	refusal := &pgproto3.ErrorResponse{Message: "no"}
	row := &pgproto3.DataRow{Values: [][]byte{[]byte("12CE")}}
	for name, c := range map[string]struct {
		sent, want []byte
		err        error
	}{
		"success": {
			sent: encode(t, notice, parsed, bound, done, parsed, notice, bound, done, parsed, bound, row, done, refusal),
			want: encode(t, notice, notice, parsed, bound, row, done, refusal),
		},
		"failure": {
			sent: encode(t, notice, parsed, bound, done, parsed, refusal, notice),
			want: encode(t, notice), err: &pgconn.PgError{Message: "no"},
		},
	} {
		for seed := range uint64(200) {
			p := &pipe{r: choppedReader{bytes.NewReader(c.sent), rand.New(rand.NewPCG(seed, 0))}, w: io.Discard}
			p.push("BEGIN")
			p.push("SAVEPOINT a")
			_, err := p.Write([]byte("statement"))
			require.NoError(t, err)
			got, err := io.ReadAll(p)
			assert.Equal(t, c.err, err, name)
			require.Equal(t, c.want, got, "%s, seed %d", name, seed)
		}
	}
}
