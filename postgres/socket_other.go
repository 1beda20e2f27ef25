//go:build !linux

package postgres

import "io"

func socketOf(w io.Writer) io.Writer { return w }
