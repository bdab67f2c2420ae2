package rangetest

import (
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/cluster/placement"
	"github.com/rangekit/rangekit/internal/net/transport"
	"github.com/rangekit/rangekit/internal/testing/memnet"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// Weather is what happens to all traffic between nodes, and to the client's.
type Weather struct {
	Delay  time.Duration // One way.
	Jitter time.Duration // Up to this much more, which reorders Raft's messages.
	// Drop is the share of Raft's messages and of heartbeats that are lost.
	// Requests and snapshots go over streams, which break a tenth as often.
	Drop      float64
	Duplicate float64 // The share of Raft's messages that come twice.
	// Rate, unless zero, is the bytes a second that go from any host to any other. The
	// connections between the two share it.
	Rate int64
	// RegionDelay is added to Delay between hosts whose localities differ in their first tier.
	RegionDelay time.Duration
}

// region returns the first tier of a locality. A malformed one is refused elsewhere.
func region(locality string) string {
	normal, _ := placement.ParseLocality(locality)
	first, _, _ := strings.Cut(normal, ",")
	return first
}

const clientHost = "client"

// SetWeather sets the weather, until Heal.
func (c *Cluster) SetWeather(w Weather) {
	if w.Delay < 0 || w.Jitter < 0 || w.Rate < 0 || w.RegionDelay < 0 {
		c.t.Helper()
		c.t.Fatalf("rangetest: the weather has a negative delay or rate: %+v", w)
	}
	c.net.SetWeather(memnet.Weather(w))
}

// Cut stops all that one node sends to another, but not the reverse.
func (c *Cluster) Cut(from, to rangedesc.StoreID) { c.net.Cut(c.host(from).name, c.host(to).name) }

// Partition cuts these nodes off from the other nodes, both ways.
func (c *Cluster) Partition(stores ...rangedesc.StoreID) {
	var inside []*host
	for _, s := range stores {
		inside = append(inside, c.host(s))
	}
	for _, a := range inside {
		for _, b := range c.all() {
			if !slices.Contains(inside, b) {
				c.net.Cut(a.name, b.name)
				c.net.Cut(b.name, a.name)
			}
		}
	}
}

// CutClient cuts the dialled client off from these nodes, both ways.
func (c *Cluster) CutClient(stores ...rangedesc.StoreID) {
	for _, s := range stores {
		c.net.Cut(clientHost, c.host(s).name)
		c.net.Cut(c.host(s).name, clientHost)
	}
}

// SeverConnections makes each connection that one node has open to another die in silence,
// with this probability, as if a firewall had forgotten it. New connections work.
func (c *Cluster) SeverConnections(from, to rangedesc.StoreID, probability float64) {
	a, b := c.host(from).name, c.host(to).name
	c.mu.Lock()
	random := rand.New(rand.NewPCG(c.rand.Uint64(), 0))
	c.mu.Unlock()
	c.net.Sever(a, b, func(transport.Lane) bool { return random.Float64() < probability })
}

// Heal ends every fault of the network and of the machine, and releases every gate. It starts no
// node and mends no disk.
func (c *Cluster) Heal() {
	c.mu.Lock()
	faults := c.faults
	c.faults = nil
	c.mu.Unlock()
	for _, end := range faults {
		end()
	}
	c.net.SetWeather(memnet.Weather{})
	c.net.Heal()
}

// Message is a Raft message between two nodes.
type Message struct {
	Range    rangedesc.RangeID
	From, To rangedesc.StoreID
	// Type is Raft's name for it without the prefix (App, AppResp, Heartbeat,
	// PreVote and so on), or Removed for word that the recipient was removed.
	Type    string
	Entries int
	Commit  uint64
}

// DropMessages loses the Raft messages of which match is true, until the gate is
// released. Calls to match come one at a time, and must not call the cluster.
func (c *Cluster) DropMessages(match func(Message) bool) *Gate {
	return c.dropMessages(func(m Message, _ *raftgroup.Message) bool { return match(m) })
}

func (c *Cluster) dropMessages(match func(Message, *raftgroup.Message) bool) *Gate {
	return c.filter(func(g *Gate, f *memnet.Frame) {
		if f.Lane != transport.RaftLane || f.Seq == 0 {
			return
		}
		frame, err := wire.DecodeRaftFrame(f.Data)
		if err != nil {
			return
		}
		frame.Messages = slices.DeleteFunc(frame.Messages, func(m raftgroup.Message) bool {
			kind := strings.TrimPrefix(raftpb.MessageType(m.Type).String(), "Msg")
			if m.Proof != nil {
				kind = "Removed"
			}
			return match(Message{m.Range, m.From.StoreID, m.To.StoreID, kind, len(m.Entries), m.Commit}, &m) && g.reach()
		})
		f.Data = wire.Encode(frame)
	})
}

// HoldSnapshots stops the data of snapshots from other nodes to a store, until
// the gate is released. The store still accepts a streamed one, and reserves for it.
func (c *Cluster) HoldSnapshots(to rangedesc.StoreID) *Gate {
	return c.onSnapshotData(to, func(g *Gate, f *memnet.Frame) { f.Hold = g.released })
}

// BreakSnapshots breaks the stream of each snapshot from another node to a store,
// until the gate is released.
func (c *Cluster) BreakSnapshots(to rangedesc.StoreID) *Gate {
	return c.onSnapshotData(to, func(_ *Gate, f *memnet.Frame) { f.Break = true })
}

func (c *Cluster) onSnapshotData(to rangedesc.StoreID, act func(*Gate, *memnet.Frame)) *Gate {
	const headerSeq = 1 // After the greeting.
	streamed := map[int]bool{}
	return c.filter(func(g *Gate, f *memnet.Frame) {
		if f.Lane != transport.SnapshotLane || f.Reply {
			return
		}
		var h wire.SnapshotHeader
		isData := streamed[f.Stream]
		if f.Seq == headerSeq && h.Unmarshal(transport.PlainFrame(f.Data)) == nil && h.To.StoreID == to && h.Delegation == nil {
			isData, streamed[f.Stream] = h.Whole, true
		}
		if isData && g.reach() {
			act(g, f)
		}
	})
}

func (c *Cluster) filter(f func(*Gate, *memnet.Frame)) *Gate {
	g := c.newGate()
	remove := c.net.AddFilter(func(frame *memnet.Frame) {
		if !g.isReleased() {
			f(g, frame)
		}
	})
	c.onHeal(remove)
	return g
}

func (c *Cluster) onHeal(end func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.faults = append(c.faults, end)
}
