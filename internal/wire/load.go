package wire

// The unit of cost is a small read. A write costs more on each replica, which both logs and applies it.
const (
	writeCost    = 2
	bytesPerRead = 16 << 10 // So many bytes cost as much as the request that carries them.
)

// ReadCost returns the cost of the reads.
func (l Load) ReadCost() float64 { return l.Reads + l.ReadBytes/bytesPerRead }

// WriteCost returns the cost of the writes to one replica.
func (l Load) WriteCost() float64 { return writeCost * (l.Writes + l.WriteBytes/bytesPerRead) }

// Cost returns that of both.
func (l Load) Cost() float64 { return l.ReadCost() + l.WriteCost() }

// Plus returns the sum of two loads.
func (l Load) Plus(o Load) Load {
	return Load{Reads: l.Reads + o.Reads, Writes: l.Writes + o.Writes, ReadBytes: l.ReadBytes + o.ReadBytes, WriteBytes: l.WriteBytes + o.WriteBytes}
}

// Times returns the load scaled.
func (l Load) Times(x float64) Load {
	return Load{Reads: x * l.Reads, Writes: x * l.Writes, ReadBytes: x * l.ReadBytes, WriteBytes: x * l.WriteBytes}
}
