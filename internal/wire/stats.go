package wire

// Add returns the stats of the keys of both.
func (s Stats) Add(o Stats) Stats {
	return Stats{
		Bytes: s.Bytes + o.Bytes, ReceiptBytes: s.ReceiptBytes + o.ReceiptBytes,
		Doubt: s.Doubt + o.Doubt, Largest: max(s.MostOfOneKey(), o.MostOfOneKey()),
	}
}

// Sub returns s without some of its keys, of which counted is an exact count.
func (s Stats) Sub(counted Stats) Stats {
	s.ReceiptBytes -= counted.ReceiptBytes
	return s.Grown(-counted.Bytes)
}

// Grown returns s with more bytes, or fewer. What an estimate would fall below zero goes to its doubt.
func (s Stats) Grown(bytes int64) Stats {
	s.Bytes += bytes
	if s.Bytes < 0 {
		s.Bytes, s.Doubt = 0, s.Doubt-s.Bytes
	}
	return s
}

// MostOfOneKey returns a bound on the length of any one key with its value.
func (s Stats) MostOfOneKey() int64 {
	if s.Largest == 0 {
		return s.Bytes + s.Doubt
	}
	return s.Largest
}

// Total is about all that a snapshot carries.
func (s Stats) Total() int64 { return s.Bytes + s.ReceiptBytes }

// Most is the most that a snapshot carries.
func (s Stats) Most() int64 { return s.Total() + s.Doubt }

// Rough reports whether Bytes says next to nothing, as just after a large range has split.
func (s Stats) Rough() bool { return s.Doubt > 0 && s.Doubt >= s.Bytes }

// Admits reports whether an exact count agrees with s.
func (s Stats) Admits(counted Stats) bool {
	return counted.ReceiptBytes == s.ReceiptBytes && max(counted.Bytes-s.Bytes, s.Bytes-counted.Bytes) <= s.Doubt
}

// Replicated returns an exact count as every replica and every protocol has it.
func (s Stats) Replicated() Stats { return Stats{Bytes: s.Bytes, ReceiptBytes: s.ReceiptBytes} }
