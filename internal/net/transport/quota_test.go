package transport

import (
	"testing"

	"github.com/rangekit/rangekit/rangedesc"
)

func TestRangeHasAReserveWhenAnotherHasFilledTheStream(t *testing.T) {
	for name, c := range map[string]struct{ bytes, shared, reserve int }{
		"small calls": {1, maxCalls, reserveCalls},
		"large calls": {reserveBytes / 4, 4 * maxCallBytes / reserveBytes, 4},
	} {
		var q quota
		var held []ticket
		fill := func(id rangedesc.RangeID) (n int) {
			for ; n < 2*maxCalls; n++ {
				ticket, admitted := q.admit(c.bytes, func() rangedesc.RangeID { return id })
				if !admitted {
					break
				}
				held = append(held, ticket)
			}
			return n
		}
		if got := fill(1); got != c.shared+c.reserve {
			t.Errorf("%s: the first range got %d, want %d", name, got, c.shared+c.reserve)
		}
		if got := fill(2); got != c.reserve {
			t.Errorf("%s: the second range got %d, want %d", name, got, c.reserve)
		}
		for _, ticket := range held {
			q.release(ticket)
		}
		if q.shared != (usage{}) || len(q.reserves) > 0 {
			t.Errorf("%s: with none under way it has %+v", name, q)
		}
	}
}
