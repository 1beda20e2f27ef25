package mysql

import (
	"context"
	"database/sql/driver"
	"reflect"

	"github.com/go-sql-driver/mysql"
)

// All knowledge of the driver's private names is here. If they change, only speed is lost.

// bufferSize is that of a connection's buffer. With the driver's own 4 KB, a long result takes a
// system call for every few dozen rows.
const bufferSize = 64 << 10

// privateField returns the field at path in conn, or nil if that is not the driver's own connection
// or has no such field.
func privateField[T any](conn driver.Conn, path ...string) *T {
	v := reflect.Indirect(reflect.ValueOf(conn))
	for _, name := range path {
		if v.Kind() != reflect.Struct || v.Type().PkgPath() != reflect.TypeFor[mysql.Config]().PkgPath() {
			return nil
		}
		v = v.FieldByName(name)
	}
	if !v.CanAddr() || v.Type() != reflect.TypeFor[T]() {
		return nil
	}
	return (*T)(v.Addr().UnsafePointer())
}

// growBuffer does to a new connection what the driver does once a large packet has come.
func growBuffer(conn driver.Conn) {
	if buffer := privateField[[]byte](conn, "buf", "cachedBuf"); buffer != nil && len(*buffer) < bufferSize {
		*buffer = make([]byte, bufferSize)
	}
}

// interrupterOf returns a function that hands a ctx which has ended to the goroutine that watches
// conn for the driver, or nil. The driver would wake that goroutine twice for every statement.
func interrupterOf(conn driver.Conn) func(ended context.Context) {
	field := privateField[chan<- context.Context](conn, "watcher")
	if field == nil || cap(*field) == 0 {
		return nil
	}
	watcher := *field
	return func(ended context.Context) {
		select {
		case watcher <- ended:
		default: // the goroutine has gone with the connection
		}
	}
}
