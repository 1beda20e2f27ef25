// Package sqldb reads what database/sql does not tell a driver. All knowledge of that package's
// private names is here, and each function gives a safe answer if they change.
package sqldb

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"reflect"
	"sync"
	"time"
	"unsafe"
)

// defaultMaxIdle is what a [sql.DB] keeps until it is told otherwise.
const defaultMaxIdle = 2

// Settings are the pool settings of a [sql.DB]. Zero means no limit, except in MaxIdle.
type Settings struct {
	MaxOpen, MaxIdle         int
	MaxLifetime, MaxIdleTime time.Duration
}

var (
	muField        = field[sync.Mutex]("mu")
	maxOpenField   = field[int]("maxOpen")
	maxIdleField   = field[int]("maxIdleCount")
	lifetimeField  = field[time.Duration]("maxLifetime")
	idleTimeField  = field[time.Duration]("maxIdleTime")
	connectorField = field[driver.Connector]("connector")

	readable = muField.found && maxOpenField.found && maxIdleField.found && lifetimeField.found && idleTimeField.found
)

// A dbField is a field of [sql.DB], if it was found with its name and type.
type dbField[T any] struct {
	offset uintptr
	found  bool
}

func field[T any](name string) dbField[T] {
	f, ok := reflect.TypeFor[sql.DB]().FieldByName(name)
	return dbField[T]{f.Offset, ok && f.Type == reflect.TypeFor[T]()}
}

// of returns db's field, which must have been found.
func (f dbField[T]) of(db *sql.DB) *T { return (*T)(unsafe.Add(unsafe.Pointer(db), f.offset)) }

// A Sight is a DB's settings as they once were.
type Sight struct {
	// was holds the values of the fields to which the rest point.
	was                      Settings
	maxOpen, maxIdle         *int
	maxLifetime, maxIdleTime *time.Duration
}

// Look returns a sight of db. If its settings cannot be read, the sight is never current.
func Look(db *sql.DB) *Sight {
	if !readable {
		return &Sight{was: Settings{MaxOpen: db.Stats().MaxOpenConnections}, maxOpen: new(-1)}
	}
	s := &Sight{maxOpen: maxOpenField.of(db), maxIdle: maxIdleField.of(db), maxLifetime: lifetimeField.of(db), maxIdleTime: idleTimeField.of(db)}
	mu := muField.of(db)
	mu.Lock()
	defer mu.Unlock()
	s.was = Settings{*s.maxOpen, *s.maxIdle, *s.maxLifetime, *s.maxIdleTime}
	return s
}

// Current reports whether s, which may be nil, still holds. It takes no lock, so it may be wrong
// while another goroutine is changing the settings, and only then.
//
//go:norace
func (s *Sight) Current() bool {
	return s != nil && *s.maxOpen == s.was.MaxOpen && *s.maxIdle == s.was.MaxIdle &&
		*s.maxLifetime == s.was.MaxLifetime && *s.maxIdleTime == s.was.MaxIdleTime
}

// Settings returns what was seen. Those that could not be read have database/sql's defaults.
func (s *Sight) Settings() Settings {
	settings := s.was
	settings.MaxIdle = max(cmp.Or(settings.MaxIdle, defaultMaxIdle), 0)
	return settings
}

// Closed reports whether db has been closed.
func Closed(db *sql.DB) bool {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_, err := db.Conn(ctx) // it looks at the DB first
	return !errors.Is(err, context.Canceled)
}

// ConnectorOf returns the connector of type *T that db was opened on, looking through wrappers
// that keep their connector in a field. It returns nil unless it finds exactly one.
func ConnectorOf[T any](db *sql.DB) *T {
	if !connectorField.found {
		return nil
	}
	const maxSteps = 32 // three for each wrapper
	found := map[unsafe.Pointer]bool{}
	var search func(v reflect.Value, steps int)
	search = func(v reflect.Value, steps int) {
		switch {
		case !v.IsValid() || steps > maxSteps:
		case v.Type() == reflect.TypeFor[*T]():
			found[v.UnsafePointer()] = true
		case v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface:
			search(v.Elem(), steps+1)
		case v.Kind() == reflect.Struct:
			for i := range v.NumField() {
				if v.Field(i).Type().Implements(reflect.TypeFor[driver.Connector]()) {
					search(v.Field(i), steps+1)
				}
			}
		}
	}
	search(reflect.ValueOf(*connectorField.of(db)), 0)
	if len(found) == 1 {
		for p := range found {
			return (*T)(p)
		}
	}
	return nil
}
