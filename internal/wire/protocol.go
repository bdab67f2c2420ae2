package wire

import (
	"github.com/rangekit/rangekit/internal/base"
)

// This version speaks the protocols from OldestProtocol to NewestProtocol.
//
// The cluster record has the highest that all nodes speak. Until it does, nothing
// that a protocol adds may go into a log or a snapshot, since replicas that
// understood it would part from those that did not.
//
// Protocol 2 adds the machine's name, digests of commands, fingerprints of errors
// in receipts, conditional changes of the policy, snapshots whose size is an estimate,
// snapshots that are compressed, fences, imports, retired stores, and the causes of rollbacks.
const (
	OldestProtocol = 1
	NewestProtocol = 2
)

// Speaks returns the protocol that a field stands for. Protocol 1 leaves it unset.
func Speaks(field uint32) uint32 { return max(field, 1) }

// DecodeWhole is Unmarshal for what replicas must agree on. It fails with ErrHalt
// if data has a field that this version does not know. m must be empty.
func DecodeWhole(m Message, data []byte) error {
	if err := m.Unmarshal(data); err != nil {
		return err
	}
	return base.CheckWhole(m.Size(), len(data))
}
