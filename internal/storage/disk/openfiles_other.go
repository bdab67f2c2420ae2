//go:build !unix

package disk

func fileLimit() uint64 { return usualFileLimit }
