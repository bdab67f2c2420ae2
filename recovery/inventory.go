// Package recovery brings a cluster back after it has lost a quorum for good,
// from the surviving stores alone.
//
// Stop every surviving node. [Inspect] each of their stores, make one [NewPlan]
// from all the inventories, read it, and [Plan.Apply] it to each store. Only
// Apply changes anything. Every store without an inventory is given up, and can
// never return. After a crash, do it all again: the same plan results.
//
// Recovery can lose acknowledged writes, which no other operation can. The plan
// says where.
package recovery

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/node"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/raftlog"
	"github.com/rangekit/rangekit/internal/storage/records"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// Inventory is what one stopped store holds, without its data. It can travel
// between machines as JSON.
type Inventory struct{ contents }

type contents struct {
	Format      int
	Ident       wire.Ident
	Incarnation uint64 // Any start of the store's node raises it.
	RangeBlocks uint64
	Record      wire.Record // The newest that it has.
	Replicas    []survivor
	// Floors has, for each range, the least replica ID that the store may hold.
	Floors   map[rangedesc.RangeID]rangedesc.ReplicaID
	LastPlan *steps // The last that was applied to it.

	Lineage   wire.Lineage
	Sightings wire.Sightings // Of the other stores.
	Stale     bool           // A peer has told it that it is an old copy.
}

// survivor is a replica on a surviving store.
type survivor struct {
	Store   rangedesc.StoreID
	Applied uint64
	Last    raftgroup.EntryID
	// States has its state, and then each that its log would lead to.
	States []replica.State
}

func (s *survivor) desc() rangedesc.Descriptor { return s.States[0].Desc }

// Store returns the store's ID.
func (inv Inventory) Store() rangedesc.StoreID { return inv.Ident.Store }

// Inspect reads the store in dir, whose node must be stopped.
func Inspect(ctx context.Context, dir string) (inv Inventory, err error) {
	err = withDisk(ctx, dir, true, func(d *disk.Disk) (err error) {
		inv.contents, _, err = read(d)
		return err
	})
	return inv, err
}

func withDisk(ctx context.Context, dir string, readOnly bool, work func(*disk.Disk) error) error {
	files := node.FS(ctx)
	if isStore, err := disk.IsStore(files, dir); err != nil || !isStore {
		return errs.Wrapf(cmp.Or(err, errors.New("the directory is missing or empty, not a rangekit store")), "%q", dir)
	} else if err := ctx.Err(); err != nil {
		return err
	}
	d, err := disk.Open(disk.Options{FS: files, Dir: dir, Logger: slog.New(slog.DiscardHandler), ReadOnly: readOnly, Check: raftlog.CheckFiles})
	if err != nil {
		return err
	}
	if err := errs.Join(work(d), d.Close()); err != nil {
		return errs.Wrapf(err, "%q", dir)
	}
	return nil
}

func read(d *disk.Disk) (c contents, stored []records.Replica, err error) {
	c.Format = disk.Format
	var directory wire.Directory
	joined, err1 := d.Record(keys.Ident.Key(), &c.Ident)
	_, err2 := d.Record(keys.Directory.Key(), &directory)
	_, err3 := d.Record(keys.Record.Of(1), &c.Record)
	if err := errs.Join(err1, err2, err3); err != nil {
		return c, nil, err
	} else if !joined {
		return c, nil, errors.New("it never joined a cluster")
	}
	if directory.Record.Version > c.Record.Version {
		c.Record = directory.Record
	}
	c.Incarnation, err1 = d.Number(keys.Incarnation.Key())
	c.RangeBlocks, err2 = d.Number(keys.RangeBlocks.Key())
	plan, planned, err := disk.Get(d.Reader(), keys.Recovery.Key())
	if planned && err == nil {
		err = json.Unmarshal(plan, &c.LastPlan)
	}
	stored, _, err3 = records.Load(d)
	if err := errs.Join(err, err1, err2, err3, c.readFloors(d), c.readLineage(d)); err != nil {
		return c, nil, err
	}
	for _, r := range stored {
		s, err := replay(c.Ident.Store, r)
		if err != nil {
			return c, nil, errors.Wrapf(err, "%v", r.State.Desc.RangeID)
		}
		c.Replicas = append(c.Replicas, s)
	}
	return c, stored, nil
}

func (c *contents) readLineage(d *disk.Disk) error {
	var err1, err2, err3 error
	c.Lineage, err1 = records.Lineage(d)
	_, c.Stale, err2 = disk.Get(d.Reader(), keys.Stale.Key())
	_, err3 = d.Record(keys.Sightings.Key(), &c.Sightings)
	return errs.Join(err1, err2, err3)
}

func (c *contents) readFloors(d *disk.Disk) error {
	floors, err := records.Tombstones(d)
	if err != nil {
		return err
	}
	hards, err := records.HardStates(d)
	for id, hard := range hards {
		floors[id] = max(floors[id], hard.Replica)
	}
	c.Floors = floors
	return err
}

// replay follows the transactions in the part of a log that is not yet applied.
func replay(id rangedesc.StoreID, r records.Replica) (s survivor, err error) {
	s = survivor{Store: id, Applied: r.Applied.Last.Index, Last: raftgroup.EntryID{Index: r.Log.Last()}, States: []replica.State{r.State}}
	s.Last.Term = r.Log.Term(s.Last.Index)
	for next := s.Applied + 1; next <= s.Last.Index; {
		entries, err := r.Log.ReadEntries(next, s.Last.Index+1, 16<<20)
		if err != nil {
			return s, err
		}
		next += uint64(len(entries))
		for _, e := range entries {
			if e.GetType() == raftpb.EntryNormal {
				continue
			}
			txn, err := replica.DecodeTxn(e)
			if err != nil {
				return s, err
			}
			if effect, rejected := s.States[len(s.States)-1].Apply(txn); rejected == nil {
				s.States = append(s.States, effect.State)
			}
		}
	}
	return s, nil
}

// check refuses inventories that are not of distinct stores of one cluster.
func check(survivors []Inventory) error {
	if len(survivors) == 0 {
		return errors.New("a recovery needs at least one surviving store")
	}
	seen := map[rangedesc.StoreID]bool{}
	for _, inv := range survivors {
		switch id := inv.Store(); {
		case inv.Format != disk.Format || id < 1:
			return errors.New("an inventory is damaged, or was made by another version")
		case inv.Ident.Cluster != survivors[0].Ident.Cluster:
			return errors.Newf("%v is of another cluster than %v", id, survivors[0].Store())
		case seen[id]:
			return errors.Newf("%v is listed twice", id)
		}
		seen[inv.Store()] = true
		for _, r := range inv.Replicas {
			if len(r.States) == 0 || r.Store != inv.Store() || r.desc().Validate() != nil {
				return errors.Newf("the inventory of %v is damaged", inv.Store())
			}
		}
	}
	return nil
}
