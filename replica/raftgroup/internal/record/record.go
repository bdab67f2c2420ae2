// Package record is the format of what a raftgroup.Host hands to its storage, and of
// the streams that carry its snapshots.
package record

import "github.com/rangekit/rangekit/internal/base"

// Record is any of this package's messages.
type Record interface {
	Marshal() ([]byte, error)
	Unmarshal(data []byte) error
	Size() int
}

// Encode returns the bytes of r.
func Encode(r Record) []byte {
	data, _ := r.Marshal() // No field has a marshaller that can fail.
	return data
}

// Decode fills r, which shares no memory with data. It refuses a field of a later
// version, since writing r back would lose it. Empty data is no record, and leaves r alone.
func Decode(data []byte, r Record) error {
	if len(data) == 0 {
		return nil
	}
	if err := r.Unmarshal(data); err != nil {
		return err
	}
	return base.CheckWhole(r.Size(), len(data))
}
