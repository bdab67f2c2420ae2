package rangekit

import (
	"context"
	"time"

	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// Load is requests each second, as a mean over the last 12 s.
type Load struct {
	Reads  float64 `json:"reads"`  // Those that are served.
	Writes float64 `json:"writes"` // Those that are applied.
	Bytes  float64 `json:"bytes"`  // Of their payloads, and of the results of the reads.
	// Cost is what the cluster evens out. A read costs 1 and a write 2, and as much again for each 16 KiB.
	Cost float64 `json:"cost"`
}

func loadOf(l wire.Load) Load {
	return Load{Reads: l.Reads, Writes: l.Writes, Bytes: l.ReadBytes + l.WriteBytes, Cost: l.Cost()}
}

// LoadSample is the load on some keys in one minute.
type LoadSample struct {
	Time time.Time      // The start of the minute.
	Span rangedesc.Span // One range's, or that of several and of whatever lies between them.
	Cost float64        // The mean of their Load.Cost.
}

// LoadHistory returns the load of the last hour, in order of time and then of key. It ends with
// the current minute, and leaves out keys that had none. Samples that overlap add up.
//
// Each node remembers the ranges that it led, in memory. So the part of one that is down
// or has restarted is missing. It needs no quorum and wakes no range.
func (c *Client) LoadHistory(ctx context.Context) ([]LoadSample, error) {
	stored, err := c.router.LoadHistory(ctx)
	samples := make([]LoadSample, len(stored))
	for i, s := range stored {
		samples[i] = LoadSample{Time: time.Unix(s.Minute, 0).UTC(), Span: s.Span.Clone(), Cost: s.Cost}
	}
	return samples, err
}
