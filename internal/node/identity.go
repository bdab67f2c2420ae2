package node

import (
	"context"
	"crypto/rand"
	"log/slog"
	"strings"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/cluster/route"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/raftlog"
	"github.com/rangekit/rangekit/internal/storage/records"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/replica"
)

// volume is an open directory. Its ident is zero until it has joined.
type volume struct {
	*disk.Disk
	ident wire.Ident
}

// Init makes dir the first store of a new cluster.
func Init(ctx context.Context, dir string) (err error) {
	env, err := envOf(ctx, nil, false)
	if err != nil {
		return err
	}
	if strings.TrimSpace(dir) == "" {
		return errors.New("no directory was given")
	}
	v, err := openVolume(Config{Logger: slog.New(slog.DiscardHandler)}, env, dir)
	if err != nil {
		return err
	}
	defer func() { err = errs.Join(err, v.Close()) }()
	if v.ident.Store != 0 {
		return errs.Errorf("%q is already in use, as store %v of a cluster: a cluster is made once, not on each start", dir, v.ident.Store)
	}
	return records.Bootstrap(v.Disk, rand.Text())
}

// openVolume opens a directory. With an error, v has only the ident, if that was read.
func openVolume(c Config, env Env, dir string) (v volume, err error) {
	o := c.diskOptions(env, dir)
	o.Check = func(d *disk.Disk) error {
		if _, err := d.Record(keys.Ident.Key(), &v.ident); err != nil {
			return err
		}
		if err := raftlog.CheckFiles(d); err != nil || len(c.Dirs) < 2 {
			return err
		}
		// The node would run on without a store that does not load. That is worth loading it
		// twice, so that it is left as it was for whoever looks into it.
		return records.Check(d)
	}
	v.Disk, err = disk.Open(o)
	if err != nil {
		return v, err
	}
	_, err = v.Record(keys.Ident.Key(), &v.ident)
	if err != nil {
		return v, errs.Join(err, v.Close())
	}
	return v, nil
}

// loadDirectory returns what a store last knew of its cluster, once it has checked that
// machine names the cluster's state machine. In a new cluster, it records that name.
func (v *volume) loadDirectory(machine string) (directory wire.Directory, seen []wire.Sighting, err error) {
	var record wire.Record // Range 1's, if the store has it. It may be the newer.
	var sightings wire.Sightings
	_, err1 := v.Record(keys.Directory.Key(), &directory)
	_, err2 := v.Record(keys.Record.Of(1), &record)
	_, err3 := v.Record(keys.Sightings.Key(), &sightings)
	if err := errs.Join(err1, err2, err3); err != nil {
		return directory, nil, v.fault(err)
	}
	if record.Version > directory.Record.Version {
		directory.Record = record
	}
	// Only Init writes a record with a protocol and no machine. An upgrade sets both.
	isNew := record.Protocol != 0 && record.Machine == ""
	if isNew {
		directory.Record.Machine = machine
		b := v.Batch()
		b.PutRecord(keys.Record.Of(1), &directory.Record)
		b.PutRecord(keys.Directory.Key(), &directory)
		return directory, nil, v.fault(v.Write(b, true))
	}
	return directory, sightings.All, checkRecord(directory.Record, machine)
}

var errNoCluster = errors.Newf("%w: call Init once to make a new cluster, or name a member of one in Options.Join", base.ErrNoCluster)

// openVolumes opens every directory that has shown no fault, and checks that they are of
// one node. It makes none of them into a store unless all are fit to be.
func openVolumes(c Config, env Env) (volumes []volume, err error) {
	anyStore := false
	for _, dir := range c.soundDirs() {
		isStore, err := disk.IsStore(env.FS, dir)
		if err != nil {
			return nil, faultOf(dir, wire.Ident{}, errs.Wrapf(err, "opening %q", dir))
		}
		anyStore = anyStore || isStore
	}
	if err := c.mayJoin(); err != nil && !anyStore {
		return nil, err
	}
	for _, dir := range c.soundDirs() {
		v, err := openVolume(c, env, dir)
		if err != nil {
			return nil, errs.Join(faultOf(dir, v.ident, err), closeVolumes(volumes))
		}
		volumes = append(volumes, v)
	}
	joined, _ := partition(volumes)
	err = checkOneNode(joined, c.faults)
	if err == nil && len(joined) == 0 {
		err = c.mayJoin()
	}
	if err != nil {
		return nil, errs.Join(err, closeVolumes(volumes))
	}
	return volumes, nil
}

// checkOneNode returns an error unless the stores that have said who they are, whether or
// not they opened, are different stores of one node.
func checkOneNode(joined []*volume, faults []*dirFault) error {
	type claim struct {
		dir string
		wire.Ident
	}
	var claims []claim
	for _, v := range joined {
		claims = append(claims, claim{v.Dir, v.ident})
	}
	for _, f := range faults {
		if f.ident.Store != 0 {
			claims = append(claims, claim{f.dir, f.ident})
		}
	}
	for i, v := range claims {
		for _, o := range claims[:i] {
			switch {
			case o.Cluster != v.Cluster:
				return errs.Errorf("%q is of another cluster than %q", v.dir, o.dir)
			case o.Node != v.Node:
				return errs.Errorf("%q belongs to node %v and %q to node %v", v.dir, v.Node, o.dir, o.Node)
			case o.Store == v.Store:
				return errs.Errorf("%q and %q are copies of one store, %v", v.dir, o.dir, v.Store)
			}
		}
	}
	return nil
}

func closeVolumes(volumes []volume) (err error) {
	for _, v := range volumes {
		err = errs.Join(err, v.Close())
	}
	return err
}

func partition(volumes []volume) (joined, fresh []*volume) {
	for i := range volumes {
		if v := &volumes[i]; v.ident.Store != 0 {
			joined = append(joined, v)
		} else {
			fresh = append(fresh, v)
		}
	}
	return joined, fresh
}

// enrol gets IDs for fresh volumes, and writes them down.
func enrol(ctx context.Context, router *route.Router, fresh []*volume) error {
	self := router.Directory().Hello()
	join := wire.Join{Token: uint64(replica.NewOpID()), Node: self.From, Stores: int32(len(fresh))}
	record, err := router.Record(ctx, &wire.RecordChange{Join: &join})
	if err != nil {
		return err
	}
	members := record.Joined(join.Token)
	if len(members) != len(fresh) {
		return errors.Newf("the cluster gave %d store IDs for %d directories", len(members), len(fresh))
	}
	directory := router.Directory().Snapshot()
	for i, v := range fresh {
		v.ident = wire.Ident{Cluster: self.Cluster, Node: members[i].Node, Store: members[i].Store}
		b := v.Batch()
		b.PutRecord(keys.Ident.Key(), &v.ident)
		b.PutRecord(keys.Directory.Key(), &directory)
		if err := v.Write(b, true); err != nil {
			return err
		}
	}
	return nil
}

// nextIncarnation returns a number above that of every earlier start, durably.
// It follows the clock too, in case the directory that knew best is left out.
func nextIncarnation(volumes []*volume) (uint64, error) {
	next := uint64(max(time.Now().UnixMilli(), 1))
	for _, v := range volumes {
		last, err := v.Number(keys.Incarnation.Key())
		if err != nil {
			return 0, v.fault(errs.Wrapf(err, "opening %q", v.Dir))
		}
		next = max(next, last+1)
	}
	for _, v := range volumes {
		b := v.Batch()
		b.PutNumber(keys.Incarnation.Key(), next)
		if err := v.Write(b, true); err != nil {
			return 0, v.fault(errs.Wrapf(err, "opening %q", v.Dir))
		}
	}
	return next, nil
}
