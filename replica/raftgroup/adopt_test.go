package raftgroup_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/rangekit/rangekit/learner"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// raftIDs has the Raft ID of each store. s5 leaves before the adoption, and s6 comes after it.
var raftIDs = [...]uint64{1: 1<<63 + 7, 2: 2, 3: math.MaxUint64 - 9, 4: 1, 5: 1 << 40}

func roster(lastConfChange uint64, stores ...rangedesc.StoreID) raftgroup.Roster {
	r := raftgroup.Roster{Range: 1, LastConfChange: lastConfChange}
	for _, store := range stores {
		r.Members = append(r.Members, raftgroup.Member{RaftID: raftIDs[store], Node: rangedesc.NodeID(store), Store: store})
	}
	return r
}

// plainNode is a member as it runs before the adoption.
type plainNode struct {
	*raft.RawNode
	log     *raft.MemoryStorage
	applied uint64
}

// fleet is a group of plain nodes and Hosts, and is the Transport of the Hosts.
type fleet struct {
	disks [7]disk

	mu          sync.Mutex
	plain       [7]*plainNode
	hosts       [7]*raftgroup.Host
	cutOff      rangedesc.StoreID
	roster      raftgroup.Roster
	confChanges [7][]raftpb.EntryType // Those that each plain node has applied.
	lastChange  uint64
}

func (f *fleet) startPlain(store rangedesc.StoreID, peers ...rangedesc.StoreID) {
	n := &plainNode{log: raft.NewMemoryStorage()}
	n.RawNode = must(raft.NewRawNode(&raft.Config{
		ID: raftIDs[store], Storage: n.log, ElectionTick: 10, HeartbeatTick: 1, MaxSizePerMsg: 1 << 20, MaxInflightMsgs: 256,
		PreVote: true, CheckQuorum: true, Logger: &raft.DefaultLogger{Logger: log.New(io.Discard, "", 0)},
	}))
	var first []raft.Peer
	for _, peer := range peers {
		first = append(first, raft.Peer{ID: raftIDs[peer]})
	}
	if len(first) > 0 {
		check(n.Bootstrap(first))
	}
	f.do(func() { f.plain[store] = n })
}

// do runs work under the lock, and then the plain nodes until they have nothing to do.
func (f *fleet) do(work func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	work()
	for busy := true; busy; {
		busy = false
		for store, n := range f.plain {
			if n != nil && n.HasReady() {
				busy = true
				f.handleReady(rangedesc.StoreID(store), n)
			}
		}
	}
}

func (f *fleet) handleReady(store rangedesc.StoreID, n *plainNode) {
	ready := n.Ready()
	if !raft.IsEmptyHardState(ready.HardState) {
		check(n.log.SetHardState(ready.HardState))
	}
	check(n.log.Append(ready.Entries))
	for _, e := range ready.CommittedEntries {
		f.apply(store, n, e)
	}
	n.Advance(ready)
	for _, m := range ready.Messages {
		switch to := rangedesc.StoreID(slices.Index(raftIDs[:], m.GetTo())); {
		case store == f.cutOff || to == f.cutOff:
		case f.plain[to] != nil:
			_ = f.plain[to].Step(m)
		case f.hosts[to] != nil:
			if message, err := f.roster.FromRaft(m); err == nil {
				_ = f.hosts[to].Receive(message)
			}
		}
	}
}

func (f *fleet) apply(store rangedesc.StoreID, n *plainNode, e *raftpb.Entry) {
	n.applied = e.GetIndex()
	var change interface {
		proto.Message
		raftpb.ConfChangeI
	}
	switch e.GetType() {
	case raftpb.EntryConfChange:
		change = new(raftpb.ConfChange)
	case raftpb.EntryConfChangeV2:
		change = new(raftpb.ConfChangeV2)
	default:
		if len(e.GetData()) > 0 {
			must(f.disks[store].Apply(raftgroup.Batch{Desc: descriptor(), Commands: [][]byte{e.GetData()}}))
		}
		return
	}
	check(proto.Unmarshal(e.GetData(), change))
	n.ApplyConfChange(change)
	f.confChanges[store] = append(f.confChanges[store], e.GetType())
	f.lastChange = max(f.lastChange, e.GetIndex())
}

func (f *fleet) Send(_ context.Context, to rangedesc.StoreID, messages [][]byte) {
	for _, message := range messages {
		f.do(func() {
			switch {
			case to == f.cutOff:
			case f.hosts[to] != nil:
				_ = f.hosts[to].Receive(message)
			case f.plain[to] != nil:
				if m, err := f.roster.ToRaft(message); err == nil {
					_ = f.plain[to].Step(m)
				}
			}
		})
	}
}

func (f *fleet) host(store rangedesc.StoreID) *raftgroup.Host {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.hosts[store]
}

func (f *fleet) SendSnapshot(ctx context.Context, to rangedesc.StoreID, stream io.Reader) error {
	if host := f.host(to); host != nil {
		return host.ReceiveSnapshot(ctx, stream)
	}
	return errors.New("it has not been adopted")
}

func (f *fleet) Store(id rangedesc.StoreID) (replica.Store, bool) {
	return replica.Store{Node: rangedesc.NodeID(id), Live: true}, true
}

func (f *fleet) open(store rangedesc.StoreID) {
	host := must(raftgroup.Open(raftgroup.HostConfig{Store: store, Storage: &f.disks[store], Transport: f}))
	f.do(func() { f.hosts[store] = host })
}

// adopt restarts a member onto a Host.
func (f *fleet) adopt(store rangedesc.StoreID) {
	var n *plainNode
	f.do(func() { n, f.plain[store] = f.plain[store], nil })
	check(raftgroup.Adopt(store, &f.disks[store], raftgroup.Adoption{Roster: f.roster, Log: n.log, Applied: n.applied}))
	f.open(store)
}

// write proposes a command on whichever member leads.
func (f *fleet) write(ctx context.Context, command string) {
	var proposed bool
	f.do(func() {
		for _, n := range f.plain {
			if n != nil && !proposed && n.BasicStatus().RaftState == raft.StateLeader {
				proposed = n.Propose([]byte(command)) == nil
			}
		}
	})
	for store := rangedesc.StoreID(1); store <= 6 && !proposed; store++ {
		if host := f.host(store); host != nil {
			_, err := host.Propose(ctx, 1, []byte(command))
			proposed = !errors.Is(err, replica.ErrNotLeader)
		}
	}
}

func (f *fleet) tick() {
	f.do(func() {
		for _, n := range f.plain {
			if n != nil {
				n.Tick()
			}
		}
	})
}

// A group on s1, s3 and s5 adds s2 and replaces s5 with s4, while s3 is cut off. Then its
// members are adopted one at a time, under writes.
func TestAdoptRunningGroup(t *testing.T) {
	for _, laggard := range []string{"is adopted while it lags", "catches up from a Host first"} {
		t.Run(laggard, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { adoptRunningGroup(t, laggard == "is adopted while it lags") })
		})
	}
}

func adoptRunningGroup(t *testing.T, whileLagging bool) {
	f := new(fleet)
	defer func() {
		for store := range f.hosts {
			if host := f.host(rangedesc.StoreID(store)); host != nil {
				host.Close()
			}
		}
	}()
	for _, store := range []rangedesc.StoreID{1, 3, 5} {
		f.startPlain(store, 1, 3, 5)
	}
	f.startPlain(2)
	f.startPlain(4)
	f.do(func() { check(f.plain[1].Campaign()) })

	var next int
	var committed string
	// run writes for some seconds, and checks that the group commits.
	run := func(stage string) {
		t.Helper()
		for range 80 {
			time.Sleep(raftgroup.Tick)
			f.tick()
			next++
			f.write(t.Context(), fmt.Sprint(next, ";"))
		}
		synctest.Wait()
		now := f.disks[2].data()
		if !strings.HasPrefix(now, committed) || len(now) == len(committed) {
			t.Fatalf("%s, s2 went from %q to %q", stage, committed, now)
		}
		committed = now
	}

	f.do(func() {
		f.cutOff = 3
		check(f.plain[1].ProposeConfChange(&raftpb.ConfChange{Type: raftpb.ConfChangeAddNode.Enum(), NodeId: &raftIDs[2]}))
	})
	run("after a conf change of the first form")
	f.do(func() {
		check(f.plain[1].ProposeConfChange(&raftpb.ConfChangeV2{Changes: []*raftpb.ConfChangeSingle{
			{Type: raftpb.ConfChangeAddNode.Enum(), NodeId: &raftIDs[4]}, {Type: raftpb.ConfChangeRemoveNode.Enum(), NodeId: &raftIDs[5]},
		}}))
	})
	run("after a joint one")
	f.do(func() {
		f.plain[5] = nil
		f.roster = roster(f.lastChange, 1, 2, 3, 4)
	})
	all := slices.Clone(f.confChanges[1])
	if len(f.confChanges[3]) != len(all)-3 {
		t.Fatalf("s3 has applied %v of %v, so it does not lag", f.confChanges[3], all)
	}

	f.adopt(2)
	run("with a plain leader")
	f.do(func() { f.plain[1].TransferLeader(raftIDs[2]) })
	synctest.Wait()
	run("with an adopted leader")
	if len(f.host(2).Leading()) != 1 {
		t.Fatal("s2 does not lead")
	}
	if whileLagging {
		f.adopt(3)
	}
	f.do(func() { f.cutOff = 0 })
	run("once s3 is back")
	if !whileLagging {
		f.do(func() {
			if !slices.Equal(f.confChanges[3], all) {
				t.Errorf("s3 applied the conf changes %v, and s1 %v", f.confChanges[3], all)
			}
		})
		f.adopt(3)
	}
	for _, store := range []rangedesc.StoreID{4, 1} {
		f.adopt(store)
		run(fmt.Sprint("after adopting ", store))
	}

	f.open(6)
	desc := must(f.host(2).Move(t.Context(), f.host(2).Leading()[0], votersOn(6, 2, 3, 4), learner.Options{}))
	if got, want := desc.String(), "r1 [min, max) gen=5 s2 s3 s4 s6"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	run("after a move")
	time.Sleep(time.Second)
	for store, want := range map[rangedesc.StoreID]string{1: "", 2: f.disks[6].data(), 3: f.disks[6].data(), 4: f.disks[6].data()} {
		if got := f.disks[store].data(); got != want || len(f.host(store).Trouble()) > 0 {
			t.Errorf("%v has %q, want %q: %v", store, got, want, f.host(store).Trouble())
		}
	}
	if got := len(f.disks[6].Commands(1)); got != next {
		t.Errorf("%d of %d writes were applied", got, next)
	}
}

// savedMember is s1 of a group on s1, s2 and s3. It is in term 5, and has applied ten entries.
func savedMember(vote uint64, more ...*raftpb.Entry) raftgroup.Adoption {
	log := raft.NewMemoryStorage()
	for index := range uint64(10) {
		check(log.Append([]*raftpb.Entry{{Index: new(index + 1), Term: new(uint64(5))}}))
	}
	check(log.Append(more))
	check(log.SetHardState(&raftpb.HardState{Term: new(uint64(5)), Vote: &vote, Commit: new(uint64(10))}))
	return raftgroup.Adoption{Roster: roster(7, 1, 2, 3), Log: log, Applied: 10}
}

func (s *solo) adopt(a raftgroup.Adoption) error {
	s.Close()
	defer s.crash()
	return raftgroup.Adopt(1, &s.disk, a)
}

func TestAdoptedVoteStands(t *testing.T) {
	for vote, want := range map[uint64][2]bool{
		raftIDs[2]: {true, false}, raftIDs[3]: {false, true}, raft.None: {true, true},
		raftIDs[5]: {}, 3: {}, // The second is no member's Raft ID, but is s3's replica ID.
	} {
		for i, candidate := range []rangedesc.StoreID{2, 3} {
			withSolo(t, func(t *testing.T, s *solo) {
				check(s.adopt(savedMember(vote)))
				if got := s.grants(1, candidate, 5); got != want[i] {
					t.Errorf("after a vote for %d, it votes for %v: %v", vote, candidate, got)
				}
			})
		}
	}
}

func TestLaterOrdinaryConfChangeHalts(t *testing.T) {
	for _, v1 := range []bool{false, true} {
		withSolo(t, func(t *testing.T, s *solo) {
			a := savedMember(0)
			a.Roster.LastConfChange = 12
			check(s.adopt(a))
			s.commit(10, raftgroup.Entry{Conf: true, V1: v1})
			s.crash()
			s.commit(11, raftgroup.Entry{Conf: true, V1: v1})
			s.want(t, "", false)
			s.commit(12, raftgroup.Entry{Conf: true, V1: v1})
			wantClass(t, s.Trouble()[1], replica.ErrNotTxn)
		})
	}
}

func TestAdoptMayBeRepeated(t *testing.T) {
	withSolo(t, func(t *testing.T, s *solo) {
		s.fail("Apply")
		wantClass(t, s.adopt(savedMember(0)), errDisk)
		s.want(t, "", true)
		check(s.adopt(savedMember(0)))
		s.commit(10, raftgroup.Entry{Data: []byte("a")})
		check(s.adopt(savedMember(0)))
		s.commit(11, raftgroup.Entry{Data: []byte("b")})
		s.want(t, "ab", false)
		s.prove()
		check(s.adopt(savedMember(0)))
		if s.grants(1, 2, 6) {
			t.Error("a removed replica is back")
		}
	})
}

func TestAdoptRefusesWhatDoesNotFit(t *testing.T) {
	for name, spoil := range map[string]func(*solo, *raftgroup.Adoption){
		"no log":                func(_ *solo, a *raftgroup.Adoption) { a.Log = nil },
		"an empty log":          func(_ *solo, a *raftgroup.Adoption) { a.Log = raft.NewMemoryStorage() },
		"nothing applied":       func(_ *solo, a *raftgroup.Adoption) { a.Applied = 0 },
		"too much applied":      func(_ *solo, a *raftgroup.Adoption) { a.Applied = 11 },
		"no such member":        func(_ *solo, a *raftgroup.Adoption) { a.Roster = roster(7, 2, 3) },
		"a Raft ID twice":       func(_ *solo, a *raftgroup.Adoption) { a.Roster.Members[2].RaftID = raftIDs[2] },
		"a Host that has voted": func(s *solo, _ *raftgroup.Adoption) { s.grants(1, 2, 5) },
		"a term that is too low": func(_ *solo, a *raftgroup.Adoption) {
			*a = savedMember(0, &raftpb.Entry{Index: new(uint64(11)), Term: new(uint64(6))})
		},
		"a later conf change": func(_ *solo, a *raftgroup.Adoption) {
			*a = savedMember(0, &raftpb.Entry{Index: new(uint64(11)), Term: new(uint64(5)), Type: raftpb.EntryConfChange.Enum()})
		},
	} {
		withSolo(t, func(t *testing.T, s *solo) {
			a := savedMember(0)
			spoil(s, &a)
			if s.adopt(a) == nil {
				t.Errorf("it took %s", name)
			}
		})
	}
}

func TestRosterDropsWhatCannotCross(t *testing.T) {
	r := roster(7, 1, 2, 3)
	for name, m := range map[string]*raftpb.Message{
		"a snapshot":        {Type: raftpb.MsgSnap.Enum(), From: &raftIDs[2]},
		"a former member's": {Type: raftpb.MsgVote.Enum(), From: &raftIDs[5]},
	} {
		m.To, m.Term = &raftIDs[1], new(uint64(5))
		if _, err := r.FromRaft(m); err == nil {
			t.Errorf("FromRaft took %s", name)
		}
	}
	for name, m := range map[string]raftgroup.Message{
		"a probe":          {Range: 1, From: peer(1), To: peer(2), Probe: 1},
		"another range's":  {Range: 2, From: peer(1), To: peer(2)},
		"a later member's": {Range: 1, From: peer(4), To: peer(2)},
	} {
		if _, err := r.ToRaft(must(m.Marshal())); err == nil {
			t.Errorf("ToRaft took %s", name)
		}
	}
}
