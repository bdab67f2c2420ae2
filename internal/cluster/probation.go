package cluster

import (
	"slices"
	"time"

	"github.com/rangekit/rangekit/rangedesc"
)

const (
	// A store that comes back is on probation for firstProbation, and for twice as long
	// each further time, up to longestProbation.
	firstProbation   = 10 * time.Second
	longestProbation = 10 * time.Minute
	// forgiveAfter without a return makes the next one the first again.
	forgiveAfter = 3 * longestProbation
)

// probation is a store's record of coming and going.
type probation struct {
	seen     bool // It has been live.
	returned time.Time
	length   time.Duration
}

// noteReturn is called when the store becomes live, is found to have restarted, or is heard
// again after a lapse.
func (p *probation) noteReturn(now time.Time) {
	if !p.seen {
		p.seen = true
		return
	}
	if now.Sub(p.returned) >= forgiveAfter {
		p.length = 0
	}
	p.length = min(max(2*p.length, firstProbation), longestProbation)
	p.returned = now
}

func (p probation) lasts(now time.Time) bool { return now.Sub(p.returned) < p.length }

// noteLapse counts a node's live stores as having come back, though they never ceased to be live.
func (d *Directory) noteLapse(node rangedesc.NodeID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for id, s := range d.stores {
		if s.Node == node && s.Live {
			s.probation.noteReturn(time.Now())
			d.stores[id] = s
		}
	}
}

// Shaky returns the live stores that should be given nothing that can go elsewhere, in order:
// those on probation, and those whose node is cut off from another that is live.
func (d *Directory) Shaky() (stores []rangedesc.StoreID) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	now, halfCut := time.Now(), map[rangedesc.NodeID]bool{}
	for id, node := range d.nodes {
		for _, missed := range node.Misses {
			if node.Live && d.nodes[missed].Live {
				halfCut[id], halfCut[missed] = true, true
			}
		}
	}
	for id, s := range d.stores {
		if s.Live && (s.probation.lasts(now) || halfCut[s.Node]) {
			stores = append(stores, id)
		}
	}
	slices.Sort(stores)
	return stores
}
