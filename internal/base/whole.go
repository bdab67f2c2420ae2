package base

import "github.com/cockroachdb/errors"

// CheckWhole compares the size of a decoded message with that of its encoding.
// Every version encodes in the fewest bytes, and decoding drops unknown fields. So
// the sizes differ only if the message has such a field, and then it fails with ErrHalt.
func CheckWhole(decoded, encoded int) error {
	if decoded != encoded {
		return errors.Newf("%w: it has a field that only a later version knows, so upgrade this node", ErrHalt)
	}
	return nil
}
