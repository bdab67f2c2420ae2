// Package memnet is a transport.Network in memory, with faults.
//
// The Raft lane is treated as if it were datagrams: its frames can be lost,
// repeated and reordered. The other lanes keep the promises of TCP, so there a
// loss breaks the stream and a partition holds frames back until it heals.
package memnet

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/net/transport"
	"github.com/rangekit/rangekit/internal/wire"
)

// Weather is what happens to every frame between two hosts.
type Weather struct {
	Delay     time.Duration // One way.
	Jitter    time.Duration // Up to this much more, which reorders Raft's frames.
	Drop      float64       // The share of Raft's frames that are lost. Other streams break a tenth as often.
	Duplicate float64       // The share of Raft's frames that come twice.
	// Rate, unless zero, is the bytes a second that go from one host to another. The streams
	// that have something to send share it.
	Rate        int64
	RegionDelay time.Duration // Is added to Delay between regions.
}

// Frame is one frame as a Filter sees it.
type Frame struct {
	From, To string // Hosts.
	Lane     transport.Lane
	Stream   int  // Names its stream.
	Reply    bool // It goes to the end that dialled.
	Seq      int  // Its place in its direction. Zero is a greeting, if there is one.
	Data     []byte

	// A filter may set these, and change Data.
	Lost  bool            // It never arrives.
	Break bool            // Its stream breaks.
	Hold  <-chan struct{} // It, and all behind it, wait until this is closed.
}

// Filter sees each frame as it is sent. It must not call the Net.
type Filter func(*Frame)

// Net is a network of hosts.
type Net struct {
	mu        sync.Mutex
	rand      *rand.Rand
	weather   Weather
	lookup    time.Duration // How long each Connect takes.
	cut       map[[2]string]bool
	regions   map[string]string // By host.
	filters   map[int]Filter
	listeners map[string]*listener
	lives     map[string][]*Host // By name.
	conns     map[*conn]struct{}
	serial    int
	changed   base.Signal // Raised with each stream's.
}

// New returns a network whose faults follow from seed.
func New(seed uint64) *Net {
	return &Net{
		rand: rand.New(rand.NewPCG(seed, 0)), cut: map[[2]string]bool{}, regions: map[string]string{}, filters: map[int]Filter{},
		listeners: map[string]*listener{}, lives: map[string][]*Host{}, conns: map[*conn]struct{}{},
	}
}

// change makes a change, and has every stream look again.
func (n *Net) change(do func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	do()
	n.changed.Raise()
	for _, lives := range n.lives {
		for _, h := range lives {
			for s := range h.streams {
				s.changed.Raise()
			}
		}
	}
}

// change is Net.change for what matters only to the host's own streams, in any of its lives.
func (h *Host) change(do func()) {
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	do()
	for _, life := range h.net.lives[h.name] {
		for s := range life.streams {
			s.changed.Raise()
			s.peer.changed.Raise()
		}
	}
}

// SetWeather sets the weather.
func (n *Net) SetWeather(w Weather) { n.change(func() { n.weather = w }) }

// SetRegion puts a host in a region.
func (n *Net) SetRegion(host, region string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.regions[host] = region
}

// delay returns the one-way time between two hosts, without jitter. The caller holds mu.
func (n *Net) delay(from, to string) time.Duration {
	if n.regions[from] != n.regions[to] {
		return latency + n.weather.Delay + n.weather.RegionDelay
	}
	return latency + n.weather.Delay
}

// SetLookupDelay makes each Connect take so long, as a slow name server would.
func (n *Net) SetLookupDelay(d time.Duration) { n.change(func() { n.lookup = d }) }

// Cut stops frames from one host to another.
func (n *Net) Cut(from, to string) { n.change(func() { n.cut[[2]string{from, to}] = true }) }

// Heal ends every cut.
func (n *Net) Heal() { n.change(func() { clear(n.cut) }) }

// Sever makes the connections that are open from one host to another die in silence, if
// match is true of their lane. It is asked about the oldest first. New ones work.
func (n *Net) Sever(from, to string, match func(lane transport.Lane) bool) {
	n.change(func() {
		for _, c := range slices.SortedFunc(maps.Keys(n.conns), func(a, b *conn) int { return a.id - b.id }) {
			if c.host.name == from && c.far != nil && c.far.name == to && match(c.lane) {
				c.severed = true
			}
		}
	})
}

// AddFilter adds a filter, until remove is called.
func (n *Net) AddFilter(f Filter) (remove func()) {
	var id int
	n.change(func() {
		n.serial++
		id, n.filters[n.serial] = n.serial, f
	})
	return func() { n.change(func() { delete(n.filters, id) }) }
}

// Host is one life of one host.
type Host struct {
	net  *Net
	name string

	// These are guarded by net.mu.
	dead    bool
	streams map[*stream]struct{} // Its ends, until both ends have closed.
}

// Host returns a new life of the host with this name. Its addresses are name:port.
func (n *Net) Host(name string) *Host {
	h := &Host{net: n, name: name, streams: map[*stream]struct{}{}}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.lives[name] = append(n.lives[name], h)
	return h
}

// Unplug ends the host's life without a word to its peers, as a power cut does.
// They find out if another life of it listens.
func (h *Host) Unplug() { h.change(func() { h.dead = true }) }

// Listen implements transport.Network.
func (h *Host) Listen(_ context.Context, addr string) (transport.Listener, error) {
	l := &listener{host: h, addr: addr}
	var err error
	h.change(func() {
		if old := h.net.listeners[addr]; old != nil && !old.host.dead {
			err = errors.Newf("%s is in use", addr)
			return
		}
		h.net.listeners[addr] = l
		for _, life := range h.net.lives[h.name] {
			for s := range life.streams {
				s.peer.broken = s.peer.broken || life.dead
			}
		}
	})
	return l, err
}

type listener struct {
	host   *Host
	addr   string
	handle func(transport.Lane, wire.Stream, bool) // Guarded by net.mu.
	tasks  base.Tasks
}

func (l *listener) Addr() string { return l.addr }

func (l *listener) Serve(handle func(transport.Lane, wire.Stream, bool)) {
	l.host.change(func() { l.handle = handle })
}

func (l *listener) Close() {
	n := l.host.net
	l.host.change(func() {
		if l.handle = nil; n.listeners[l.addr] == l && !l.host.dead {
			delete(n.listeners, l.addr)
		}
		for s := range l.host.streams {
			if s.listener == l {
				s.close(false)
			}
		}
	})
	l.tasks.Close()
}
