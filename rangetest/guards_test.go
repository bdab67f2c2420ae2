package rangetest_test

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/net/transport"
	"github.com/rangekit/rangekit/internal/testing/memnet"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

// s4 is the only witness that is up. The copy can learn of it only from s3.
func TestOldCopyGreetsTheNodesThatItsSeedTellsOf(t *testing.T) {
	runKV(t, rangetest.Options{Manual: true}, func(t *testing.T, c kvCluster) {
		c.SkipCheck()
		c.Stop(2)
		old := c.CopyDisks(2)
		c.AddNode("")
		c.Stop(3)
		c.Start(2)
		time.Sleep(time.Second)
		c.Crash(1)
		c.RestoreDisk(2, old)
		c.Start(3)
		var tookPart atomic.Bool
		c.FilterFrames(func(f *memnet.Frame) {
			f.Lost = f.From == "host4" && f.To == "host2" && !f.Reply
			if f.From == "host2" && f.Lane == transport.RaftLane && !f.Reply {
				tookPart.Store(true)
			}
		})
		err := c.TryStartJoining(2, 3)
		if !errors.Is(err, rangekit.ErrStaleStore) || tookPart.Load() {
			t.Errorf("starting it gave %v, and it took part: %v", err, tookPart.Load())
		}
	})
}

// The cluster moves on between a seed's greeting and its answer.
func TestNodeChecksTheRecordThatItsSeedGives(t *testing.T) {
	runKV(t, rangetest.Options{Manual: true}, func(t *testing.T, c kvCluster) {
		c.Stop(2)
		later := c.FilterFrames(func(f *memnet.Frame) {
			var frame wire.CallFrame
			if f.To != "host2" || f.Lane != transport.CallLane || f.Seq == 0 || frame.Unmarshal(f.Data) != nil {
				return
			}
			for _, resp := range frame.Responses {
				if resp.Directory != nil {
					resp.Directory.Record.Version++
					resp.Directory.Record.Protocol = wire.NewestProtocol + 1
				}
			}
			f.Data = wire.Encode(&frame)
		})
		if err := c.TryStart(2); err == nil || !strings.Contains(err.Error(), "this node speaks protocol") {
			t.Errorf("starting it gave %v", err)
		}
		later.Release()
	})
}

// s2 syncs after the copy only to take over from s1, which is closing by then.
func TestNodeRemembersWhatItHearsAsItCloses(t *testing.T) {
	runKV(t, rangetest.Options{Manual: true, Nodes: 2}, func(_ *testing.T, c kvCluster) {
		c.SkipCheck()
		time.Sleep(time.Second)
		old := c.CopyDisks(2)
		c.SetWeather(rangetest.Weather{Delay: time.Millisecond})
		c.Stop(1)
		c.RestoreDisk(2, old)
		c.Start(1)
		c.wantS2Refused()
	})
}

func TestPolicyEditWhoseAnswerIsLostAmongManyOthersIsAmbiguous(t *testing.T) {
	runKV(t, rangetest.Options{Manual: true}, func(t *testing.T, c kvCluster) {
		overtaken := make(chan struct{})
		overtake := func() {
			defer close(overtaken)
			for range wire.PolicyEditsKept {
				if err := c.Node(1).SetPolicy(t.Context(), rangekit.Policy{}); err != nil {
					t.Error(err)
				}
			}
		}
		var lost atomic.Bool
		loseAnswer := func(f *memnet.Frame) {
			switch {
			case f.To == "client" && !lost.Load():
				lost.Store(true)
				f.Break = true
				go overtake()
			case f.From == "client" && lost.Load():
				f.Hold = overtaken
			}
		}
		edits := 0
		err := c.Client().UpdatePolicy(t.Context(), func(p *rangekit.Policy) error {
			edits++
			p.NonVoters++
			c.FilterFrames(loseAnswer)
			return nil
		})
		if !errors.Is(err, rangekit.ErrAmbiguous) || edits != 1 {
			t.Errorf("got %v after %d edits", err, edits)
		}
	})
}

func TestRecoveredOldCopyGivesOutNoRangeIDAgain(t *testing.T) {
	runKV(t, rangetest.Options{Manual: true}, func(t *testing.T, c kvCluster) {
		splitOnS2 := func(key string) rangedesc.RangeID {
			c.must(c.Client().Relocate(t.Context(), nil, rangedesc.Placement{Voters: []rangedesc.StoreID{1, 2, 3}}))
			c.must(c.Client().TransferLeader(t.Context(), nil, 2))
			c.must(c.Client().Split(t.Context(), []byte(key)))
			ranges, err := c.Client().Ranges(t.Context(), rangedesc.Point([]byte(key)))
			c.must(err)
			return ranges[0].Desc.RangeID
		}
		old := c.CopyDisks(2)
		first := splitOnS2("b")
		time.Sleep(time.Second)
		c.RestoreDisk(2, old)
		c.Recover()
		second := splitOnS2("a")
		if second == first {
			t.Errorf("two ranges are %v", first)
		}
	})
}
