package postgres

import (
	"database/sql"
	"database/sql/driver"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/txguard/txguard/internal/dialect"
)

// Decoder implements [dialect.Decoding], with a copy of the types that the connection knows.
func (l *link) Decoder() dialect.Decoder {
	types := pgtype.NewMap()
	if conn, ok := l.Conn().(*stdlib.Conn); ok {
		types = conn.Conn().TypeMap().Copy()
	}
	return func(typeName string, value driver.Value, dest any) (bool, error) {
		if !isComposite(dest) {
			return false, nil
		}
		number, _ := strconv.ParseUint(typeName, 10, 32) // pgx's name for a type that it does not know
		oid := uint32(number)
		if known, ok := types.TypeForName(strings.ToLower(typeName)); ok {
			oid = known.OID
		}
		text, err := types.Encode(oid, pgtype.TextFormatCode, value, []byte{})
		if err == nil {
			err = types.Scan(oid, pgtype.TextFormatCode, text, dest)
		}
		return true, err
	}
}

// Decodes implements [dialect.Decoding].
func (*link) Decodes(dest any) bool { return isComposite(dest) }

// isComposite reports whether dest points to a slice, array, map or struct that pgx fills itself,
// rather than leave it to database/sql.
func isComposite(dest any) bool {
	const maxPointers = 8 // a pointer type can point to itself
	v := reflect.ValueOf(dest)
	if v.Kind() != reflect.Pointer || v.IsNil() {
		return false
	}
	t := v.Type()
	for n := 0; t.Kind() == reflect.Pointer && n < maxPointers; n++ {
		if t.Implements(reflect.TypeFor[sql.Scanner]()) {
			return false
		}
		if t.Implements(reflect.TypeFor[pgtype.BytesScanner]()) || t.Implements(reflect.TypeFor[pgtype.ArraySetter]()) {
			return true
		}
		t = t.Elem()
	}
	switch t.Kind() {
	case reflect.Slice:
		return t.Elem().Kind() != reflect.Uint8
	case reflect.Struct:
		return !t.ConvertibleTo(reflect.TypeFor[time.Time]())
	default:
		return t.Kind() == reflect.Array || t.Kind() == reflect.Map
	}
}
