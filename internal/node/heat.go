package node

import (
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// heatSource is the node as package heat sees it.
type heatSource struct{ n *Node }

func (h heatSource) Nodes() int { return h.n.monitor.Size() }

func (h heatSource) Busy() (samples []wire.LoadSample) {
	for _, s := range h.n.Stores {
		if s.Load().Cost() == 0 { // So an idle store costs nothing, however many ranges it has.
			continue
		}
		for _, r := range s.Ranges(rangedesc.Span{}) {
			rate, _ := r.Meter.Rate()
			if st := r.Status(); st.Leading && rate.Cost() > 0 {
				samples = append(samples, wire.LoadSample{Span: st.Desc.Span, Cost: rate.Cost()})
			}
		}
	}
	return samples
}
