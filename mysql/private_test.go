package mysql

import (
	"context"
	"database/sql/driver"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/txguard/txguard/internal/testdb"
)

// These tests fail if a release of the driver changes the fields that they need.

func TestDriverKeepsAndUsesTheLargerBuffer(t *testing.T) {
	conn, err := mysql.MySQLDriver{}.Open(testdb.Get(t, testdb.MySQL).DSN)
	require.NoError(t, err)
	defer conn.Close()
	l, err := newLink(t.Context(), conn)
	require.NoError(t, err)
	row, err := l.Row(t.Context(), "SELECT repeat('x', 10000)")
	require.NoError(t, err)
	assert.Equal(t, strings.Repeat("x", 10000), row[0])

	buffer := privateField[[]byte](conn, "buf", "cachedBuf")
	require.NotNil(t, buffer)
	assert.Len(t, *buffer, bufferSize)
	assert.Contains(t, string(*buffer), row[0])
	assert.Nil(t, privateField[[]byte](conn, "buf", "renamed"))
	assert.Nil(t, privateField[string](conn, "buf", "cachedBuf"))
}

func TestInterruptedStatementFailsWithTheCause(t *testing.T) {
	conn, err := mysql.MySQLDriver{}.Open(testdb.Get(t, testdb.MySQL).DSN)
	require.NoError(t, err)
	defer conn.Close()
	assert.Nil(t, interrupterOf(struct{ driver.Conn }{conn}), "a wrapper's connection")

	interrupt := interrupterOf(conn)
	require.NotNil(t, interrupt)
	rows, err := conn.(driver.QueryerContext).QueryContext(context.Background(),
		// The first rows are too large for the server to hold back while it sleeps.
		"SELECT repeat('x', 100000), SLEEP(n) FROM (SELECT 0 n UNION ALL SELECT 0 UNION ALL SELECT 5) t", nil)
	require.NoError(t, err)
	ended, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	interrupt(ended)
	for row := make([]driver.Value, 2); err == nil; {
		err = rows.Next(row)
	}
	assert.Equal(t, context.DeadlineExceeded, err)
}
