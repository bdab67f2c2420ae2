package base

import (
	"fmt"
	"time"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/rangedesc"
)

// The size limits. Replicas enforce some as they apply a command, so changing
// one changes what an old log means.
const (
	MaxKeyBytes     = 8 << 10
	MaxPayloadBytes = 40 << 20 // A command, a query, a result or a value.
	MaxIDBytes      = 256
	MaxWriteBytes   = 256 << 20 // All that one command writes.
)

// IDRetention is how long a write's ID and result are kept, at least.
const IDRetention = 10 * time.Minute

// ExpiresSoon reports whether a certificate with this expiry should be renewed now: it
// has two weeks left, or less. Zero stands for no certificate.
func ExpiresSoon(expiry time.Time) bool {
	return !expiry.IsZero() && time.Until(expiry) <= 14*24*time.Hour
}

// CheckSize returns ErrTooLarge if what, of size bytes, is past limit. A receipt
// may store its text, which must therefore be the same in every version.
func CheckSize(what string, size, limit int) error {
	if size > limit {
		return fmt.Errorf("%w: the %s has %d bytes, and the limit is %d", ErrTooLarge, what, size, limit)
	}
	return nil
}

// CheckSpan checks that span is in order and that its bounds are keys. A bound
// may be the successor of the longest key, which ends in an extra zero.
func CheckSpan(span rangedesc.Span) error {
	for _, bound := range [...][]byte{span.Start, span.End} {
		if len(bound) == MaxKeyBytes+1 && bound[MaxKeyBytes] == 0 {
			continue
		}
		if err := CheckSize("key", len(bound), MaxKeyBytes); err != nil {
			return err
		}
	}
	if span.IsEmpty() {
		return errs.Errorf("%w: the span %v does not end after it starts", ErrInvalidRequest, span)
	}
	return nil
}
