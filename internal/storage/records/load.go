package records

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/raftlog"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// Load reads every initialised replica on a disk. It also returns how many frames the
// journal has had. A damaged log is an error.
func Load(d *disk.Disk) (all []Replica, frames uint64, err error) {
	all, frames, err = load(d)
	if err != nil {
		return nil, 0, err
	}
	for _, r := range all {
		if err := r.Log.Damage(); err != nil {
			return nil, 0, err
		}
	}
	return all, frames, nil
}

// load is Load, but keeps the replicas whose logs are damaged.
func load(d *disk.Disk) (all []Replica, frames uint64, err error) {
	var ids []rangedesc.RangeID
	err = eachOf(d, keys.State, func(id rangedesc.RangeID, value []byte) error {
		var r Replica
		_, err := d.Record(keys.Applied.Of(id), &r.Applied)
		err = errs.Join(err, r.State.Unmarshal(slices.Clone(value)), r.State.Desc.Validate())
		all = append(all, r)
		ids = append(ids, id)
		return err
	})
	if err != nil {
		return nil, 0, err
	}
	logs, frames, err := raftlog.Load(d, ids)
	for i, log := range logs {
		log.AssumeUpTo(max(log.Hard().Commit, all[i].Applied.Last.Index))
		all[i].Log = log
	}
	return all, frames, err
}

// Check returns an error if a store could not be loaded. It changes nothing.
func Check(d *disk.Disk) error {
	for _, bounds := range disk.VitalBounds() {
		if err := disk.Scan(d.Reader(), bounds, func(_, _ []byte) bool { return true }); err != nil {
			return errors.Wrap(err, "reading the store's own records")
		}
	}
	_, _, err := load(d)
	return err
}

// Tombstones returns, for each range that has one, the least replica ID that the store
// may still hold.
func Tombstones(d *disk.Disk) (map[rangedesc.RangeID]rangedesc.ReplicaID, error) {
	all := map[rangedesc.RangeID]rangedesc.ReplicaID{}
	return all, eachOf(d, keys.Tombstone, func(id rangedesc.RangeID, value []byte) error {
		if len(value) != 8 {
			return errors.New("its tombstone is not a number")
		}
		all[id] = rangedesc.ReplicaID(min(binary.BigEndian.Uint64(value), math.MaxInt32))
		return nil
	})
}

// HardStates returns the hard states that Pebble has. Those of uninitialised replicas
// are current. For the others, the journal may have later ones.
func HardStates(d *disk.Disk) (map[rangedesc.RangeID]raftgroup.HardState, error) {
	all := map[rangedesc.RangeID]raftgroup.HardState{}
	return all, eachOf(d, keys.HardState, func(id rangedesc.RangeID, value []byte) error {
		var hard raftgroup.HardState
		err := hard.Unmarshal(value)
		all[id] = hard
		return err
	})
}

// eachOf visits each range's record of a kind, until visit fails.
func eachOf(d *disk.Disk, kind keys.Kind, visit func(id rangedesc.RangeID, value []byte) error) error {
	var damage error
	err := disk.Scan(d.Reader(), kind.All(), func(key, value []byte) bool {
		id := keys.RangeID(key)
		damage = errs.Wrapf(visit(id, value), "%v", id)
		return damage == nil
	})
	return errs.Join(err, damage)
}
