//go:build go1.27

package txguard_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txguard/txguard/internal/testdb"
)

func TestLongResultScansIntoPgxsOwnTypesFromAnyRow(t *testing.T) {
	each(t, func(e *env) {
		const n = 300
		for _, from := range []int{1, 64, 65, 150} {
			e.commit(e.ctx, func(ctx context.Context) {
				rows := e.query(ctx, e.db, fmt.Sprintf("SELECT i, ARRAY[i, -i] FROM generate_series(1, %d) i", n))
				for want := 1; want <= n; want++ {
					require.True(e, rows.Next())
					var id int
					if want < from {
						var text string
						require.NoError(e, rows.Scan(&id, &text))
						assert.Equal(e, fmt.Sprintf("{%d,%d}", want, -want), text)
					} else {
						var pair []int
						require.NoError(e, rows.Scan(&id, &pair))
						assert.Equal(e, []int{want, -want}, pair)
					}
					require.Equal(e, want, id)
				}
				assert.False(e, rows.Next())
				assert.NoError(e, rows.Err())
			})
		}
	}, testdb.Postgres)
}
