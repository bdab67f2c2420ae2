package node

import (
	"context"
	"slices"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// dirFault is the error of a directory that cannot be opened or loaded, through no
// mistake of the operator's. The node can start without it.
type dirFault struct {
	dir   string
	ident wire.Ident // Zero if it could not be read.
	cause error
}

func (f *dirFault) Error() string { return f.cause.Error() }

func (f *dirFault) Unwrap() error { return f.cause }

// faultOf returns err as a dirFault, unless it is nil or the operator's mistake.
func faultOf(dir string, ident wire.Ident, err error) error {
	if err == nil || disk.IsMistake(err) {
		return err
	}
	return &dirFault{dir: dir, ident: ident, cause: err}
}

func (v *volume) fault(err error) error { return faultOf(v.Dir, v.ident, err) }

// openSound is open on the directories that work. Each time that one does not, it is
// added to c's faults and the node begins again, so no part ever knows of its store.
func openSound(ctx context.Context, c *Config, env Env) (*Node, []*volume, error) {
	for {
		n, fresh, err := open(ctx, *c, env)
		fault, found := errs.As[*dirFault](err)
		if !found {
			return n, fresh, err
		}
		c.faults = append(c.faults, fault)
	}
}

// soundDirs returns the directories that have shown no fault.
func (c Config) soundDirs() []string {
	return slices.DeleteFunc(slices.Clone(c.Dirs), func(dir string) bool {
		return slices.ContainsFunc(c.faults, func(f *dirFault) bool { return f.dir == dir })
	})
}

// mayJoin returns why a node that has opened no store of a cluster cannot join one. After
// a fault it must not, since that directory may hold the store by which it is a member.
func (c Config) mayJoin() error {
	var causes []error
	for _, f := range c.faults {
		causes = append(causes, f.cause)
	}
	if len(causes) == 0 && len(c.Join) == 0 {
		return errNoCluster
	}
	return errs.Join(causes...)
}

// roll is what a node says of all its directories. It is fixed once the node has started.
type roll struct {
	ids    []rangedesc.StoreID // One for each of Config.Dirs. Zero where it is not known.
	failed []wire.StoreInfo    // The stores that did not open.
}

// callRoll works out which stores the directories with faults hold. One that cannot say
// holds one of the node's stores that no other directory does.
func (n *Node) callRoll(c Config) {
	ids := map[string]rangedesc.StoreID{}
	for _, v := range n.volumes {
		ids[v.Dir] = v.ident.Store
	}
	var nameless []*dirFault
	var causes []error
	for _, f := range c.faults {
		ids[f.dir] = f.ident.Store
		if f.ident.Store != 0 {
			n.noteFailed(f.ident.Store, f)
			continue
		}
		nameless = append(nameless, f)
		causes = append(causes, f)
	}
	for _, dir := range c.Dirs {
		n.roll.ids = append(n.roll.ids, ids[dir])
	}
	if len(nameless) == 0 {
		return
	}
	absent := n.absentStores()
	for _, id := range absent {
		n.noteFailed(id, errs.Join(causes...))
	}
	if len(nameless) == 1 && len(absent) == 1 {
		n.roll.ids[slices.Index(c.Dirs, nameless[0].dir)] = absent[0]
	}
}

// absentStores returns the stores that the node had when it last ran, and that are not
// on its roll. If it remembers no run, those are all that ever joined as its own.
func (n *Node) absentStores() (absent []rangedesc.StoreID) {
	for _, m := range n.monitor.Record().Stores {
		had := n.last.Node == 0 || slices.ContainsFunc(n.last.Stores, func(s wire.StoreInfo) bool { return s.Store == m.Store })
		if m.Node == n.self.Node && had && !slices.Contains(n.roll.ids, m.Store) {
			absent = append(absent, m.Store)
		}
	}
	return absent
}

// noteFailed has the node report a store as failed. It leaves out one that is gone
// for good, for which peers might shun the whole node.
func (n *Node) noteFailed(id rangedesc.StoreID, why error) {
	record := n.monitor.Record()
	if member, _ := record.Member(id); !member.Gone() {
		n.roll.failed = append(n.roll.failed, wire.StoreInfo{Store: id, Failure: why.Error()})
	}
}

// announceFaults tells the host of each directory that the node has started without.
func (n *Node) announceFaults(c Config) {
	for _, f := range c.faults {
		id := n.roll.ids[slices.Index(c.Dirs, f.dir)]
		n.log.Error("a store did not open, and the node runs without it", "store", id, "dir", f.dir, errs.Attr(f.cause))
		base.Emit(c.Events.Halt, base.HaltEvent{Store: id, Err: f.cause})
	}
}

// StoreIDs returns the store in each of the node's directories, in their order. For one
// that did not open, that is zero unless the node can tell which store it held.
func (n *Node) StoreIDs() []rangedesc.StoreID { return slices.Clone(n.roll.ids) }
