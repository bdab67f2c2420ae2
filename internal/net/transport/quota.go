package transport

import "github.com/rangekit/rangekit/rangedesc"

const (
	// One stream may have this many calls under way, and this many bytes of them.
	maxCalls     = 8192
	maxCallBytes = 256 << 20
	// Past that, each range still has this much of its own. So calls that hang on some
	// ranges cannot shut out those to the others.
	reserveCalls = 256
	reserveBytes = 1 << 20
)

// quota bounds the calls under way on one stream. Its owner guards it.
type quota struct {
	shared   usage
	reserves map[rangedesc.RangeID]usage
}

type usage struct{ calls, bytes int }

// ticket is what one call holds.
type ticket struct {
	bytes    int
	reserved bool
	of       rangedesc.RangeID
}

// admit finds room for a call with a payload of this size. It calls rangeOf only once the
// shared room is full.
func (q *quota) admit(bytes int, rangeOf func() rangedesc.RangeID) (_ ticket, admitted bool) {
	t := ticket{bytes: bytes}
	if q.shared.calls >= maxCalls || q.shared.bytes >= maxCallBytes {
		t.reserved, t.of = true, rangeOf()
		if used := q.reserves[t.of]; used.calls >= reserveCalls || used.bytes >= reserveBytes {
			return t, false
		}
	}
	q.add(t, 1)
	return t, true
}

func (q *quota) release(t ticket) { q.add(t, -1) }

func (q *quota) add(t ticket, n int) {
	plus := func(u usage) usage { return usage{u.calls + n, u.bytes + n*t.bytes} }
	if !t.reserved {
		q.shared = plus(q.shared)
		return
	}
	if q.reserves == nil {
		q.reserves = map[rangedesc.RangeID]usage{}
	}
	q.reserves[t.of] = plus(q.reserves[t.of])
	if q.reserves[t.of].calls == 0 {
		delete(q.reserves, t.of)
	}
}
