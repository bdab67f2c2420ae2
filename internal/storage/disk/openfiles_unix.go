//go:build unix

package disk

import "syscall"

// fileLimit returns how many files the process may have open.
func fileLimit() uint64 {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return usualFileLimit
	}
	return uint64(limit.Cur) //nolint:unconvert // It is signed on some systems.
}
