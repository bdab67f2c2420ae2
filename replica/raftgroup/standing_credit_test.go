package raftgroup

import (
	"testing"
	"time"
)

// Followers that report in turn earn their leader half of what one of them applies.
func TestLaggingFollowersPayForTheSameEntries(t *testing.T) {
	const rounds, step = 100, 10
	var followers [2]standing
	added := 0
	for round := range uint64(rounds) {
		for i := range followers {
			followers[i].hear(&Message{Applied: 1 + round*step, Lag: time.Second})
			for followers[i].credit >= entryCost {
				followers[0].chargeEntry()
				followers[1].chargeEntry()
				added++
			}
		}
	}
	if want := (rounds - 1) * step / entryCost; added != want {
		t.Errorf("the leader added %d entries, want %d", added, want)
	}
}
