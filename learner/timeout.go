package learner

import (
	"time"

	"github.com/rangekit/rangekit/rangedesc"
)

const (
	baseTimeout = 30 * time.Second
	// assumedRate is the bytes a second that a default deadline allows for each copy.
	assumedRate = 2 << 20
	// A store's limit on snapshots is shared by up to sixteen large moves that it sends,
	// and as many that it receives.
	sharers = 32
	// longestTimeout keeps the sums of deadlines far from overflow.
	longestTimeout = 24 * time.Hour
)

// DefaultChangeTimeout returns the default deadline for making one copy of a range of
// this size, where no store limits snapshots: 30 s, and a second more for each 2 MiB.
func DefaultChangeTimeout(bytes int64) time.Duration { return Options{Bytes: bytes}.Timeout() }

// Timeout returns ChangeTimeout, or if that is not set its default. The default is 30 s, and
// the time to send Copies times Bytes at 2 MiB/s or at a 32nd of SnapshotRate, whichever is
// slower. It is at most a day.
func (o Options) Timeout() time.Duration {
	if o.ChangeTimeout > 0 {
		return o.ChangeTimeout
	}
	rate := LowerRate(assumedRate*sharers, o.SnapshotRate)
	seconds := float64(max(o.Bytes, 0)) * float64(max(o.Copies, 1)) * sharers / float64(rate)
	return baseTimeout + time.Duration(min(seconds, (longestTimeout-baseTimeout).Seconds()))*time.Second
}

// LowerRate returns the lower of two limits on snapshots. Zero is no limit.
func LowerRate(a, b int64) int64 {
	if a <= 0 || b > 0 && b < a {
		return b
	}
	return a
}

// Copies returns how many snapshots it takes to make changes to desc.
func Copies(desc rangedesc.Descriptor, changes []rangedesc.Change) (n int) {
	for _, c := range changes {
		if _, present := desc.OnStore(c.StoreID); !present {
			n++
		}
	}
	return n
}
