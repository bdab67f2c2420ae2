//go:build !linux

package snap

func uncache(uintptr) {}
