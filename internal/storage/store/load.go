package store

import (
	"context"
	"slices"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/raftlog"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
)

// Bootstrap writes a new cluster's first store, with its one range, durably.
func Bootstrap(d *disk.Disk, cluster string) error {
	ident := wire.Ident{Cluster: cluster, Node: 1, Store: 1}
	record := wire.Record{Version: 1, Protocol: wire.NewestProtocol, Stores: []wire.Member{{Store: ident.Store, Node: ident.Node}}}
	state := replica.State{Desc: rangedesc.Descriptor{
		RangeID: 1, Replicas: []rangedesc.Replica{{NodeID: ident.Node, StoreID: ident.Store, ReplicaID: 1}}, NextReplicaID: 2,
	}}
	b := d.Batch()
	b.PutRecord(keys.Ident.Key(), &ident)
	b.PutRecord(keys.Directory.Key(), &wire.Directory{Record: record})
	b.PutRecord(keys.Record.Of(1), &record)
	Create(d, b, state, wire.Stats{}, wire.HardState{Replica: 1}, wire.HistoryRecord{Time: time.Now().UnixNano(), Kind: "init", Reason: "init"})
	return d.Write(b, true)
}

// Create adds a new range to b. Its replica keeps the term and vote in hard if
// they are ahead of a new range's.
func Create(
	d *disk.Disk, b disk.Batch, state replica.State, stats wire.Stats, hard wire.HardState, birth wire.HistoryRecord,
) (wire.Applied, *raftlog.Log) {
	origin := raftlog.Origin()
	if hard.Commit = origin.Index; hard.Term < origin.Term {
		hard.Term, hard.Vote = origin.Term, 0
	}
	log := raftlog.New(d, state.Desc.RangeID, hard, origin)
	log.SaveStart(b)
	applied := wire.Applied{Last: origin, Stats: stats}
	PutState(b, state, &applied, &birth)
	return applied, log
}

// PutState adds a range's state to b, with the history record that led to it if
// there is one.
func PutState(b disk.Batch, state replica.State, applied *wire.Applied, record *wire.HistoryRecord) {
	id := state.Desc.RangeID
	if record != nil {
		record.Seq, record.After = applied.History, state.Desc
		applied.History++
		b.PutRecord(keys.HistoryRecord(id, record.Seq), record)
	}
	b.PutRecord(keys.State.Of(id), &state)
	b.PutRecord(keys.Applied.Of(id), applied)
}

// Stored is an initialised replica as the disk has it.
type Stored struct {
	State   replica.State
	Applied wire.Applied
	Log     *raftlog.Log
}

// Load reads every initialised replica on a disk.
func Load(d *disk.Disk) ([]Stored, error) {
	all, _, err := load(d)
	return all, err
}

// load also returns how many frames the journal has had.
func load(d *disk.Disk) (all []Stored, frames uint64, err error) {
	var ids []rangedesc.RangeID
	var damage error
	err = disk.Scan(d.DB, keys.State.All(), func(key, value []byte) bool {
		var r Stored
		id := keys.RangeID(key)
		_, err := d.Record(keys.Applied.Of(id), &r.Applied)
		if damage = errors.Join(err, r.State.Unmarshal(slices.Clone(value)), r.State.Desc.Validate()); damage != nil {
			damage = errors.Wrapf(damage, "%v", id)
		}
		all, ids = append(all, r), append(ids, id)
		return damage == nil
	})
	if err = errors.Join(err, damage); err != nil {
		return nil, 0, err
	}
	logs, frames, err := raftlog.Load(d, ids)
	for i, log := range logs {
		all[i].Log = log
	}
	return all, frames, err
}

func (s *Store) loadRanges() error {
	all, frames, err := load(s.disk)
	if err != nil {
		return err
	}
	logs := make([]*raftlog.Log, len(all))
	for i, r := range all {
		if _, ok := r.State.Desc.OnStore(s.ID()); !ok {
			return errors.Newf("it holds %v, which has no replica there", r.State.Desc)
		}
		logs[i] = r.Log
	}
	// The old journal is what proves its count of frames, so the count is recorded in
	// the same write that voids it.
	b, err := s.beginRun(frames)
	if err != nil {
		return err
	}
	if s.journal, err = raftlog.StartJournal(s.disk, b, logs, s.cfg.SegmentBytes); err != nil {
		return err
	}
	for _, r := range all {
		self, _ := r.State.Desc.OnStore(s.ID())
		s.add(self, r.State, r.Applied, r.Log).account() // The first heartbeat must not call the store empty.
	}
	return nil
}

// IDBlock is how many range IDs a store takes with one sync.
const IDBlock = 1000

// NewRangeIDs returns n range IDs that have never been used.
//
// Each store draws on blocks that are its alone, numbered by a pairing of the
// store's ID with a count that it keeps. So a split needs no other range.
func (s *Store) NewRangeIDs(ctx context.Context, n int) ([]rangedesc.RangeID, error) {
	if err := s.ids.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.ids.turn.Release(1)
	ids := make([]rangedesc.RangeID, n)
	for i := range ids {
		if s.ids.next%IDBlock == 0 {
			if err := s.takeBlock(ctx); err != nil {
				return nil, err
			}
		}
		ids[i] = rangedesc.RangeID(s.ids.next)
		s.ids.next++
	}
	return ids, nil
}

func (s *Store) takeBlock(ctx context.Context) error {
	var count uint64
	err := s.call(ctx, func() (err error) {
		if count, err = s.disk.Number(keys.RangeBlocks.Key()); err == nil {
			s.pending().PutNumber(keys.RangeBlocks.Key(), count+1)
			s.commit()
			return nil
		}
		s.disk.Fail(err)
		return errors.Newf("%w: %v", base.ErrStoreFailing, err)
	})
	if err == nil {
		err = s.sync(ctx)
	}
	if err != nil {
		return err
	}
	s.ids.next = int64(FirstID(s.ID(), count))
	return nil
}

// FirstID returns the start of a store's nth block of range IDs.
func FirstID(store rangedesc.StoreID, n uint64) rangedesc.RangeID {
	return rangedesc.RangeID(max(pair(int64(store-1), int64(n))*IDBlock, 2))
}

// pair gives each pair of numbers its own, and small pairs small ones.
func pair(a, b int64) int64 {
	if a > b {
		return a*a + b
	}
	return b*b + b + a
}

// Save writes a key of the store's own with its next sync, or as it stops.
func (s *Store) Save(kind keys.Kind, value []byte) {
	s.mu.Lock()
	s.unsaved[kind] = value
	s.mu.Unlock()
	s.post(s.writeUnsaved)
}

func (s *Store) writeUnsaved() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for kind, value := range s.unsaved {
		s.pending().Put(kind.Key(), value)
		s.diskWanted = true
	}
	clear(s.unsaved)
}
