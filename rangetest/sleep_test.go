package rangetest_test

import (
	"testing"
	"time"

	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

// A voter would wake its leader by campaigning.
func TestNonVoterThatIsLeftAwakeGoesToSleep(t *testing.T) {
	for name, upset := range map[string]func(*guest){
		"by a misdirected request": func(g *guest) { _, _ = g.InnerStore(4).Leader(g.t.Context(), nil) },
		"by lost messages": func(g *guest) {
			lost := g.DropMessages(func(m rangetest.Message) bool { return m.To == 4 && m.Entries == 0 })
			defer lost.Release()
			g.split("m")
			time.Sleep(5 * time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			runGuest(t, rangetest.Options{Nodes: 4}, func(t *testing.T, g *guest) {
				g.must(g.client.Relocate(t.Context(), nil, rangedesc.Placement{Voters: []rangedesc.StoreID{1, 2, 3}, NonVoters: []rangedesc.StoreID{4}}))
				time.Sleep(time.Second)
				upset(g)
				time.Sleep(5 * time.Second)
				got, want := g.InnerStore(4).Find(nil).Report(), g.InnerStore(1).Find(nil).Report()
				if !got.Asleep || !want.Asleep || got.Leader != 1 || !got.Desc.Equal(want.Desc) {
					t.Errorf("it has %+v, and its leader %+v", got, want)
				}
			})
		})
	}
}
