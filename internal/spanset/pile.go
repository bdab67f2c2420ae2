package spanset

import "github.com/rangekit/rangekit/rangedesc"

// pileBytes bounds the memory of a pile, of which each span takes spanBytes beside its bounds.
const pileBytes, spanBytes = 512 << 10, 48

// Pile gathers spans in bounded memory. Once they do not fit, it keeps one span that covers
// them all. It keeps the bounds that it is given, which must not change. The zero value is empty.
type Pile struct {
	spans []rangedesc.Span
	bytes int
	wide  bool // It has overflowed, and spans has only their hull.
}

// Empty reports whether it has no key.
func (p *Pile) Empty() bool { return len(p.spans) == 0 }

// Add adds a span, which must not be empty.
func (p *Pile) Add(span rangedesc.Span) {
	if p.wide {
		p.spans[0] = hull(p.spans[0], span)
		return
	}
	p.spans = append(p.spans, span)
	p.bytes += sizeOf(span)
	if p.bytes > pileBytes {
		p.shrink()
	}
}

// AddSet adds every span of a set. Once the pile has overflowed, that takes constant time.
func (p *Pile) AddSet(set Set) {
	for i, span := range set {
		if p.wide {
			p.Add(set[i:].Hull())
			return
		}
		p.Add(span)
	}
}

// shrink drops repeats, which is enough if a few keys are hot.
func (p *Pile) shrink() {
	set := Of(p.spans...)
	clear(p.spans[len(set):])
	*p = Pile{spans: set}
	for _, span := range set {
		p.bytes += sizeOf(span)
	}
	if p.bytes > pileBytes/2 {
		*p = Pile{spans: Set{set.Hull()}, wide: true}
	}
}

func sizeOf(span rangedesc.Span) int { return spanBytes + len(span.Start) + len(span.End) }

// Take empties the pile, and returns at least the keys that were added.
func (p *Pile) Take() Set {
	set := Of(p.spans...)
	*p = Pile{}
	return set
}
