package learner_test

import (
	"math"
	"testing"
	"time"

	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
)

func TestTimeoutAllowsForTheRateAndTheCopies(t *testing.T) {
	const mib = 1 << 20
	for name, c := range map[string]struct {
		options learner.Options
		want    time.Duration
	}{
		"an unknown size":     {learner.Options{}, 30 * time.Second},
		"a negative size":     {learner.Options{Bytes: -20 * mib}, 30 * time.Second},
		"one copy":            {learner.Options{Bytes: 20 * mib}, 40 * time.Second},
		"three copies":        {learner.Options{Bytes: 20 * mib, Copies: 3}, 60 * time.Second},
		"a high limit":        {learner.Options{Bytes: 20 * mib, SnapshotRate: 1024 * mib}, 40 * time.Second},
		"a low limit, shared": {learner.Options{Bytes: 30 * mib, Copies: 2, SnapshotRate: mib}, 30*time.Second + 32*time.Minute},
		"the longest":         {learner.Options{Bytes: math.MaxInt64, Copies: math.MaxInt, SnapshotRate: 1}, 24 * time.Hour},
		"the caller's own":    {learner.Options{Bytes: 20 * mib, ChangeTimeout: 48 * time.Hour}, 48 * time.Hour},
	} {
		if got := c.options.Timeout(); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestLowerRateTakesZeroForNoLimit(t *testing.T) {
	for _, c := range []struct{ a, b, want int64 }{{0, 0, 0}, {0, 5, 5}, {5, 0, 5}, {3, 5, 3}, {5, 3, 3}} {
		if got := learner.LowerRate(c.a, c.b); got != c.want {
			t.Errorf("the lower of %d and %d is %d", c.a, c.b, got)
		}
	}
}

func TestOnlyNewReplicasNeedCopies(t *testing.T) {
	desc := rangedesc.Descriptor{Replicas: []rangedesc.Replica{{StoreID: 1}, {StoreID: 2, Type: rangedesc.NonVoter}}}
	changes := []rangedesc.Change{
		{Type: rangedesc.AddVoter, StoreID: 2}, {Type: rangedesc.AddVoter, StoreID: 3}, {Type: rangedesc.AddNonVoter, StoreID: 4},
	}
	if got := learner.Copies(desc, changes); got != 2 {
		t.Errorf("a promotion and two additions need %d copies", got)
	}
}
