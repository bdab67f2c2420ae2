package rangekit

import "github.com/rangekit/rangekit/internal/wire"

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
