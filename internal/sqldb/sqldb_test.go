package sqldb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These tests fail if a release of Go renames what this package reads.

type connector struct{ closedByDB bool }

func (c *connector) Driver() driver.Driver                        { return nil }
func (c *connector) Connect(context.Context) (driver.Conn, error) { return conn{owner: c}, nil }

type conn struct {
	driver.Conn
	owner *connector
}

func (c conn) Close() error {
	c.owner.closedByDB = Closing()
	return nil
}

type wrapper struct {
	driver.Connector
	spare driver.Connector
}

func TestLook(t *testing.T) {
	db := sql.OpenDB(&connector{})
	defer db.Close()
	assert.Equal(t, Settings{MaxIdle: 2}, Look(db).Settings())
	for _, change := range []func(){
		func() { db.SetMaxOpenConns(7) },
		func() { db.SetMaxIdleConns(0) },
		func() { db.SetConnMaxLifetime(time.Hour) },
		func() { db.SetConnMaxIdleTime(time.Minute) },
	} {
		sight := Look(db)
		assert.True(t, sight.Current())
		change()
		assert.False(t, sight.Current())
	}
	assert.Equal(t, Settings{7, 0, time.Hour, time.Minute}, Look(db).Settings())
}

func TestConnectorOf(t *testing.T) {
	c := &connector{}
	find := func(outer driver.Connector) *connector {
		db := sql.OpenDB(outer)
		defer db.Close()
		return ConnectorOf[connector](db)
	}
	assert.Same(t, c, find(wrapper{Connector: &wrapper{Connector: c}}))
	assert.Nil(t, find(wrapper{c, &connector{}}), "it must not guess")
	assert.Nil(t, find(wrapper{}))
}

func TestStacks(t *testing.T) {
	c := &connector{}
	db := sql.OpenDB(c)
	db.SetMaxOpenConns(1)
	held, err := db.Conn(t.Context())
	require.NoError(t, err)
	assert.False(t, WaitsForSlot(""))

	done := make(chan error)
	go func() { done <- db.PingContext(t.Context()) }()
	require.Eventually(t, func() bool { return WaitsForSlot("") }, time.Minute, time.Millisecond)
	require.NoError(t, held.Close())
	require.NoError(t, <-done)

	assert.False(t, Closing())
	require.NoError(t, db.Close())
	assert.True(t, c.closedByDB)
}
