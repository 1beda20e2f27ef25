package txguard

import (
	"bytes"
	"database/sql/driver"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestKeptBytesOutliveTheDriversBuffer(t *testing.T) {
	t.Parallel()
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	lengths := []int{0, 1, 7, 7, maxBoxed, maxBoxed + 1}
	buffer := make([]byte, 4*(maxBoxed+1))
	var copies byteCopies
	for range 1000 {
		if random.IntN(10) == 0 {
			copies.release()
		}
		copies.reset()
		var rows, wanted [][]driver.Value
		for range 1 + random.IntN(4) {
			_, _ = source.Read(buffer)
			row, want, rest := []driver.Value{nil, int64(1), "text"}, []driver.Value{nil, int64(1), "text"}, buffer
			for range random.IntN(5) {
				n := lengths[random.IntN(len(lengths))]
				row, want, rest = append(row, rest[:n]), append(want, bytes.Clone(rest[:n])), rest[n:]
			}
			require.Equal(t, sizeOf(want), copies.keep(row))
			rows, wanted = append(rows, row), append(wanted, want)
		}
		clear(buffer)
		require.Equal(t, wanted, rows)
	}
}

func TestKeepingALongResultsBytesAllocatesNothing(t *testing.T) {
	var copies byteCopies
	var short, long driver.Value = []byte("short"), []byte("somewhat longer")
	row := make([]driver.Value, 2)
	scan := func() { // which AllocsPerRun first calls without counting
		for range 10 {
			copies.reset()
			for _, values := range [][2]driver.Value{{short, long}, {long, short}} {
				copy(row, values[:])
				copies.keep(row)
			}
		}
	}
	assert.Zero(t, testing.AllocsPerRun(10, scan))
}
