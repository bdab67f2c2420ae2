package records

import "github.com/rangekit/rangekit/rangedesc"

// IDBlock is how many range IDs a store takes with one sync.
const IDBlock = 1000

// FirstID returns the start of a store's nth block of range IDs.
//
// Each store draws on blocks that are its alone, numbered by a pairing of the
// store's ID with a count that it keeps. So a split needs no other range.
func FirstID(store rangedesc.StoreID, n uint64) rangedesc.RangeID {
	return rangedesc.RangeID(max(pair(int64(store-1), int64(n))*IDBlock, 2))
}

// pair gives each pair of numbers its own, and small pairs small ones.
func pair(a, b int64) int64 {
	if a > b {
		return a*a + b
	}
	return b*b + b + a
}
