package rangetest

import (
	"strings"
	"sync/atomic"

	"github.com/rangekit/rangekit/internal/net/transport"
	"github.com/rangekit/rangekit/internal/testing/memnet"
	"github.com/rangekit/rangekit/internal/wire"
)

// CountBytesBetweenRegions counts all that nodes send to other regions from now on, until Heal.
func (c *Cluster) CountBytesBetweenRegions() *atomic.Int64 {
	regions := map[string]string{}
	for _, h := range c.all() {
		regions[h.name] = region(h.locality)
	}
	var bytes atomic.Int64
	c.filter(func(_ *Gate, f *memnet.Frame) {
		if regions[f.From] != regions[f.To] {
			bytes.Add(int64(len(f.Data)))
		}
	})
	return &bytes
}

// CountLookups counts the questions about where keys are that dialled clients put to nodes from now on, until Heal.
func (c *Cluster) CountLookups() *atomic.Int64 {
	var asks atomic.Int64
	c.filter(func(_ *Gate, f *memnet.Frame) {
		var frame wire.CallFrame
		if f.Lane != transport.CallLane || f.Seq == 0 || !strings.HasPrefix(f.From, clientHost) || frame.Unmarshal(f.Data) != nil {
			return
		}
		for _, req := range frame.Requests {
			if req.Kind == wire.KindLookup || req.Kind == wire.KindIndex {
				asks.Add(1)
			}
		}
	})
	return &asks
}
