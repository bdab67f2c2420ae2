package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/lineage"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// Two nodes that greet each other each give the lineages of their stores, and what
// they have heard of the other's. So whichever dials, both learn if a store is stale.
//
// A greeting is only checked. A run is remembered from its first frame, which its
// node sends only once no peer has objected. So a copy that is started by mistake
// and refused does not make any peer refuse the real store.

// rivalWait is how long a node that seems live has to show that it still runs, once
// another process has claimed its place. It allows for a heartbeat and a round trip.
const rivalWait = time.Second

// Greeting implements transport.Identity.
func (m *Monitor) Greeting(to rangedesc.NodeID) wire.Hello {
	hello := m.Hello()
	hello.Lineages = m.host.Lineages()
	for _, member := range m.Record().Stores {
		if member.Node == to {
			hello.Sightings = append(hello.Sightings, wire.Sighting{Store: member.Store, Run: m.memory.Seen(member.Store)})
		}
	}
	return hello
}

// Vet implements transport.Identity. It disowns this node's stores that the peer
// shows to be stale, and refuses a peer that is a twin, has a stale store, or is a
// stranger whose word has stopped one of this node's.
func (m *Monitor) Vet(ctx context.Context, peer *wire.Hello) error {
	self := m.Hello()
	if peer.From == self.From {
		if peer.Token != self.Token {
			return twin(self.From, "in another process")
		}
		return nil
	}
	refusal := m.applyVerdicts(peer)
	if m.stillRuns(ctx, peer) {
		addr, _ := m.Addr(peer.From)
		return twin(peer.From, "at "+addr)
	}
	// When this node dials, an old copy hears the truth first, and answers without its lineage.
	for _, store := range disowned(peer) {
		m.noteStale(peer.From, store, errors.Newf("%w: %v has stopped, since a peer showed it to be an old copy or a twin. "+
			"Its node's error says what to do", base.ErrStaleStore, store))
	}
	for _, l := range claimed(peer) {
		if err := lineage.Check(l, m.memory.Seen(l.Store)); err != nil {
			m.noteStale(peer.From, l.Store, err)
			refusal = errs.Mark(err, base.ErrRefused)
		}
	}
	return refusal
}

func twin(node rangedesc.NodeID, where string) error {
	err := errs.Errorf("%w: %v answers %s, so this is a twin, started on a copy of its directories. "+
		"Give a new node empty directories, so that it joins as new stores", base.ErrTwin, node, where)
	return errs.Mark(errs.Mark(err, base.ErrStaleStore), base.ErrRefused)
}

// applyVerdicts disowns each of this node's stores that a peer's greeting calls stale or
// a twin. It returns an error if the peer must be refused for saying so.
//
// A stranger is a peer that this node's record does not list. One that has heard of a
// later state of a store may be the only witness against an old copy.
// Or it may be left over from before the whole cluster was restored. The
// two look the same from here, so the store stops, but not for good. The stranger is
// refused, or its newer record would make it a member by the next start.
func (m *Monitor) applyVerdicts(peer *wire.Hello) (refusal error) {
	if why := peer.Error.Err(); errors.Is(why, base.ErrTwin) {
		for _, own := range m.host.Lineages() {
			m.host.Disown(own.Store, why)
		}
		return nil
	}
	for _, seen := range peer.Sightings {
		own, found := m.host.Lineage(seen.Store)
		if !found || !lineage.Lacks(own, seen.Run) {
			continue
		}
		if m.isMember(peer) {
			m.host.Disown(own.Store, lineage.Check(own, seen.Run))
			continue
		}
		why := disputed(own.Store, peer.From)
		m.host.Disown(own.Store, errs.Mark(why, base.ErrTwin))
		refusal = errs.Mark(why, base.ErrRefused) // With ErrTwin, it would stop the stranger too.
	}
	return refusal
}

// isMember reports whether a peer is one that this node's record has. Its ID is not
// enough, since a restored cluster gives out again the IDs of nodes that joined later.
func (m *Monitor) isMember(peer *wire.Hello) bool {
	record := m.Record()
	return slices.ContainsFunc(peer.Lineages, func(l wire.Lineage) bool {
		member, _ := record.Member(l.Store)
		return member.Node == peer.From && !lineage.Lacks(l, m.memory.Seen(l.Store))
	})
}

func disputed(store rangedesc.StoreID, stranger rangedesc.NodeID) error {
	return errors.Newf("%w: %v is an old copy by the word of %v, which it does not know as a member. "+
		"If the whole cluster was restored, stop every node that joined after the copy, empty their directories, and start this node again. "+
		"Otherwise empty this store's directory, to have it join as a new store", base.ErrStaleStore, store, stranger)
}

// claimed returns the lineages of the stores that a peer means to take part with.
// Those of protocol 1 have an empty one, which lacks any run that was heard of.
func claimed(peer *wire.Hello) (lineages []wire.Lineage) {
	if wire.Speaks(peer.Newest) >= 2 {
		return peer.Lineages
	}
	for _, store := range peer.Stores {
		lineages = append(lineages, wire.Lineage{Store: store})
	}
	return lineages
}

// disowned returns the stores that a peer has, and does not mean to take part with.
func disowned(peer *wire.Hello) []rangedesc.StoreID {
	lineages := claimed(peer)
	return slices.DeleteFunc(slices.Clone(peer.Stores), func(store rangedesc.StoreID) bool {
		return slices.ContainsFunc(lineages, func(l wire.Lineage) bool { return l.Store == store })
	})
}

// stillRuns reports whether the node that newcomer claims to be is running in
// another process. An idle node's copy has all that its peers have heard, so only
// an answer to a fresh heartbeat tells its twin from its restart.
func (m *Monitor) stillRuns(ctx context.Context, newcomer *wire.Hello) bool {
	m.mu.Lock()
	p := m.peer(newcomer.From)
	asked := m.stamp()
	m.mu.Unlock()
	timeout := time.After(rivalWait)
	for first := true; ; first = false {
		heard := m.Heard.Next()
		m.mu.Lock()
		rival := m.live(p) && p.token != newcomer.Token
		answered := p.echo > asked
		if rival && first {
			m.wake(p)
			p.owed = true
			m.bell.Ring()
		}
		m.mu.Unlock()
		if !rival || answered {
			return rival
		}
		select {
		case <-heard:
		case <-timeout:
			m.Lost(newcomer.From, errors.New("it has restarted"))
			return false
		case <-ctx.Done():
			return false
		}
	}
}

// noteStale has the directory say why a store takes no part, so that it is shown and
// replaced. The next word from its node, which may have the real store, overrides that.
func (m *Monitor) noteStale(node rangedesc.NodeID, store rangedesc.StoreID, why error) {
	var marked bool
	m.update(func() bool {
		marked = m.markStale(node, []wire.StoreInfo{{Store: store, Stale: true, Failure: why.Error()}})
		return marked
	})
	if marked {
		m.log.Warn("a peer's store is stale", "store", store, errs.Attr(why))
		m.shareDirectory()
	}
}

// shareDirectory has the whole directory sent to every peer at once.
func (m *Monitor) shareDirectory() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range m.peers {
		p.differs, p.owed = true, true
	}
	m.bell.Ring()
}

// Hear takes a frame from the stream that began with peer, before any of it counts.
// It notes how far the peer's stores have got, drops the messages of those that take
// no part, and takes the heartbeat. After an error, nothing in the frame may be used.
func (m *Monitor) Hear(peer *wire.Hello, frame *wire.RaftFrame) error {
	if err := m.Admit(peer); err != nil {
		return err
	}
	for _, l := range peer.Lineages {
		if err := m.memory.Hear(l, syncsIn(frame, l.Store)); err != nil {
			return err
		}
	}
	if wire.Speaks(peer.Newest) >= 2 && len(peer.Lineages) < len(peer.Stores) {
		frame.Messages = slices.DeleteFunc(frame.Messages, func(message raftgroup.Message) bool {
			return !slices.ContainsFunc(peer.Lineages, func(l wire.Lineage) bool { return l.Store == message.From.StoreID })
		})
	}
	if frame.Heartbeat != nil {
		m.receive(peer, frame.Heartbeat)
	}
	return nil
}

// syncsIn returns the most syncs that a frame says a store has made.
func syncsIn(frame *wire.RaftFrame, store rangedesc.StoreID) (syncs uint64) {
	if frame.Heartbeat != nil {
		info, _ := storeInfo(frame.Heartbeat.Info, store)
		syncs = info.Syncs
	}
	for i := range frame.Messages {
		if message := &frame.Messages[i]; message.From.StoreID == store {
			syncs = max(syncs, message.Stamp)
		}
	}
	return syncs
}
