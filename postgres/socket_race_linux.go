//go:build race

package postgres

import "syscall"

// The race detector takes any write to come before any later read, and tests that wait for a row
// rely on that. It hears even of a write that fails.
func init() {
	beforeShortWrite = func() { _, _ = syscall.Write(-1, nil) }
}
