package store

import (
	"sync"
	"testing/synctest"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/testing/disktest"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// onLoop runs work on a store's loop, and waits for all that follows from it.
func (p *pair) onLoop(store int, work func(*loop)) {
	p.t.Helper()
	disktest.Check(p.t, p.stores[store].call(p.t.Context(), work))
	synctest.Wait()
}

// holdWrites keeps a store's writes to Pebble in their queue until release is called.
func (p *pair) holdWrites(store int) (release func()) {
	hold := make(chan struct{})
	p.onLoop(store, func(l *loop) {
		l.writes.Commit()
		l.writes.Ingest(func(b disk.Batch) error {
			<-hold
			return b.Close()
		})
	})
	return sync.OnceFunc(func() { close(hold) })
}

// takeIngestSlot takes the second store's ingest slot, until release is called.
func (p *pair) takeIngestSlot() (release func()) {
	tables := p.stores[1].Disk().NewTables(disk.Flushed)
	disktest.Check(p.t, tables.AwaitSlot(p.t.Context()))
	return sync.OnceFunc(func() { disktest.Check(p.t, tables.Discard()) })
}

// startAdding starts to give the second store a voter of the first range.
func (p *pair) startAdding() (wait func()) {
	var adding sync.WaitGroup
	adding.Go(func() { p.change("a", rangedesc.AddVoter) })
	synctest.Wait()
	return adding.Wait
}

// restart stops a store, lets edit change its disk or its config, and starts it again.
func (p *pair) restart(store int, edit func(*Config)) {
	p.t.Helper()
	old := p.stores[store]
	old.Stop()
	old.Wait()
	synctest.Wait()
	cfg := old.cfg
	edit(&cfg)
	s, err := Open(cfg)
	disktest.Check(p.t, err)
	p.stores[store] = s
	s.Start()
	p.t.Cleanup(s.Wait)
	p.t.Cleanup(s.Stop)
}

// ballots is Peers that records for whom a store has voted.
type ballots struct {
	Peers
	granted []rangedesc.ReplicaID
}

func (b *ballots) Send(m *raftgroup.Message) {
	if m.Type == int32(raftpb.MsgVoteResp) && !m.Reject {
		b.granted = append(b.granted, m.To.ReplicaID)
	}
}

// recordVotes cuts the second store off, and returns the record of its votes.
func (p *pair) recordVotes() *ballots {
	b := &ballots{Peers: p}
	p.onLoop(1, func(l *loop) { l.store.cfg.Peers = b })
	return b
}

// voteRequest is a candidate's request to the second store, for its replica 2 of a range.
func voteRequest(id rangedesc.RangeID, candidate rangedesc.ReplicaID) raftgroup.Message {
	return raftgroup.Message{
		Range: id, Type: int32(raftpb.MsgVote), Term: 7, Index: 20, LogTerm: 6,
		From: rangedesc.Replica{NodeID: 1, StoreID: 1, ReplicaID: candidate},
		To:   rangedesc.Replica{NodeID: 2, StoreID: 2, ReplicaID: 2},
	}
}

func (p *pair) deliver(m raftgroup.Message) {
	p.stores[m.To.StoreID-1].Deliver([]raftgroup.Message{m}, m.Size())
	synctest.Wait()
}

// roundHook is Peers that calls each before a round's writes are queued.
type roundHook struct {
	Peers
	each func()
}

func (h roundHook) Flush() { h.each() }
