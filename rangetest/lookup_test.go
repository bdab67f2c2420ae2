package rangetest_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
	"github.com/rangekit/rangekit/scatter"
)

// readEach has a new client read a key in each range twice, in an order. It returns how many questions it asked
// about where they are, and the time of the first pass over that of the second.
func (p *placed) readEach(order []int) (asks int64, slower float64) {
	p.SetWeather(rangetest.Weather{Delay: time.Millisecond})
	defer p.Heal()
	db, count := kv.New(p.Dial("")), p.CountLookups()
	pass := func() time.Duration {
		began := time.Now()
		for _, i := range order {
			_, _, err := db.Get(p.t.Context(), numbered(i))
			p.must(err)
		}
		return time.Since(began)
	}
	cold, warm := pass(), pass()
	return count.Load(), float64(cold) / float64(warm)
}

func TestNewClientFindsManyRangesInFewQuestions(t *testing.T) {
	runPlaced(t, rangetest.Options{Nodes: 9, Manual: true}, func(t *testing.T, p *placed) {
		const ranges = 200
		p.spreadRanges(ranges)
		time.Sleep(time.Second)
		ascending := slices.Sorted(slices.Values(rand.Perm(ranges)))
		descending := slices.Clone(ascending)
		slices.Reverse(descending)
		for name, order := range map[string][]int{"ascending": ascending, "descending": descending, "random": rand.Perm(ranges)} {
			if asks, slower := p.readEach(order); asks == 0 || asks > 8 || slower > 1.5 {
				t.Errorf("in %s order it asked %d times, and took %.2f times as long as a warm one", name, asks, slower)
			}
		}
	})
}

func TestClientWhoseRangesHaveAllMovedFindsThemInFewQuestions(t *testing.T) {
	runPlaced(t, rangetest.Options{Nodes: 12, Manual: true}, func(t *testing.T, p *placed) {
		const ranges = 100
		var keys [][]byte
		for i := range ranges {
			keys = append(keys, numbered(i))
		}
		p.must(p.Client().Split(t.Context(), keys...))
		client := p.Dial("")
		_, err := client.Ranges(t.Context(), rangedesc.Span{})
		p.must(err)
		_, err = p.Node(1).Scatter(t.Context(), rangedesc.Span{}, scatter.Options{})
		p.must(err)
		time.Sleep(time.Second)
		asks := p.CountLookups()
		for _, key := range keys {
			_, _, err := kv.New(client).Get(t.Context(), key)
			p.must(err)
		}
		if n := asks.Load(); n == 0 || n > 8 {
			t.Errorf("it asked %d times", n)
		}
	})
}

func TestRangesListsMoreThanANodeConfirmsAtOnce(t *testing.T) {
	runPlaced(t, rangetest.Options{Nodes: 1, Manual: true}, func(t *testing.T, p *placed) {
		keys := make([][]byte, 4200)
		for i := range keys {
			keys[i] = numbered(i)
		}
		p.must(p.Client().Split(t.Context(), keys...))
		ranges, err := p.Client().Ranges(t.Context(), rangedesc.Span{})
		if err != nil || len(ranges) != len(keys)+1 {
			t.Errorf("it lists %d ranges, %v", len(ranges), err)
		}
		p.SkipCheck()
	})
}
