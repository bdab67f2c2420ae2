package rangetest

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/snap"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
)

// restWithin is how long a healed cluster may take to come to rest. The slowest
// part is a sleeping replica that missed its removal, which asks every five minutes.
const restWithin = 6 * time.Minute

// Check heals the network, starts every node that is down and restarts every one
// with a fault on a disk. It destroys those whose stores are all retired. It then waits, for up to six minutes of virtual time,
// until all of this holds, and otherwise returns what does not:
//
//   - the ranges tile the key space, and each has a leader;
//   - all replicas of a range are identical, byte for byte, and none has halted;
//   - there is no learner, joint configuration, open merge, snapshot, reservation
//     or pin on a log;
//   - no store has a replica or a key that is not its own.
//
// The test must have stopped writing.
func (c *Cluster) Check() error {
	c.Heal()
	c.destroyRetired()
	for _, h := range c.all() {
		if l := h.running(); l != nil && l.faulty() {
			h.crash()
		}
		if err := h.start(false); err != nil {
			return errors.Wrap(err, "rangetest: starting a node")
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*restWithin)
	defer cancel()
	began := time.Now()
	for wait := 10 * time.Millisecond; ; wait = min(2*wait, 10*time.Second) {
		err := c.inspect(ctx)
		var lasting *divergence
		if err == nil {
			return nil
		} else if errors.As(err, &lasting) || time.Since(began) > restWithin {
			return errs.Errorf("rangetest: %w%s", err, c.describe())
		}
		time.Sleep(wait)
	}
}

func (l *life) faulty() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.disks) > 0
}

// divergence is a fault that no waiting can mend.
type divergence struct{ error }

// store returns a store, or nil if its node is not running or runs without it.
func (c *Cluster) store(id rangedesc.StoreID) *store.Store {
	h := c.host(id)
	if l := h.running(); l != nil {
		if i := slices.IndexFunc(l.node.Stores, func(s *store.Store) bool { return s.ID() == id }); i >= 0 {
			return l.node.Stores[i]
		}
	}
	return nil
}

func (c *Cluster) destroyRetired() {
	for _, h := range c.all() {
		if !slices.ContainsFunc(h.stores, c.listed) {
			c.Destroy(h.stores[0])
		}
	}
}

// listed reports whether no node has heard that a store is retired.
func (c *Cluster) listed(id rangedesc.StoreID) bool {
	return !slices.ContainsFunc(c.all(), func(h *host) bool {
		record := h.life.Load().node.Router.Directory().Record()
		member, _ := record.Member(id)
		return member.Retired
	})
}

// openStores leaves out the stores that are retired or that their nodes could not open, as if they were destroyed.
func (c *Cluster) openStores() []rangedesc.StoreID {
	return slices.DeleteFunc(c.Stores(), func(id rangedesc.StoreID) bool { return c.Running(id) && c.store(id) == nil || !c.listed(id) })
}

func (c *Cluster) inspect(ctx context.Context) error {
	ranges, err := c.client.Ranges(ctx, rangedesc.Span{})
	if err != nil {
		return err
	}
	var next []byte
	for i, r := range ranges {
		if !bytes.Equal(r.Desc.Span.Start, next) || (len(r.Desc.Span.End) == 0) != (i == len(ranges)-1) {
			return errs.Errorf("the ranges do not tile the key space at %v", r)
		}
		next = r.Desc.Span.End
	}
	for _, id := range c.openStores() {
		if err := inspectStore(ctx, c.store(id), ranges); err != nil {
			return errors.Wrapf(err, "%v", id)
		}
	}
	for _, r := range ranges {
		if err := c.compare(r); err != nil {
			return err
		}
	}
	return nil
}

// describe lists every replica as it sees itself.
func (c *Cluster) describe() string {
	var b strings.Builder
	for _, id := range c.openStores() {
		for _, r := range c.store(id).Ranges(rangedesc.Span{}) {
			report := r.Report()
			fmt.Fprintf(&b, "\n%v: %s term=%d merging=%v asleep=%v %s",
				id, report.Desc.StringLedBy(report.Leader), report.Term, report.Merging, report.Asleep, report.Halted)
		}
	}
	return b.String()
}

func inspectStore(ctx context.Context, s *store.Store, ranges []rangekit.RangeInfo) error {
	own := map[rangedesc.RangeID]rangedesc.Descriptor{}
	for _, r := range ranges {
		if _, member := r.Desc.OnStore(s.ID()); member {
			own[r.Desc.RangeID] = r.Desc
		}
	}
	held := s.Ranges(rangedesc.Span{})
	for _, r := range held {
		_, owned := r.Activity()
		switch st := r.Status(); {
		case st.Stopped != nil:
			return st.Stopped
		case !st.Desc.Equal(own[r.ID()]):
			return errs.Errorf("it holds %v, which is not current", st.Desc)
		case st.Desc.Changing() || st.Merging() || owned:
			return errs.Errorf("%v is still being changed: %+v", st.Desc, r.Report())
		}
	}
	if len(held) != len(own) {
		return errors.Newf("it holds %d replicas of its %d", len(held), len(own))
	}
	h, err := s.Holdings(ctx)
	if err != nil || h.Uninitialised+h.Snapshots+h.Pins > 0 {
		return errs.Join(errs.Errorf("it is not at rest: %+v", h), err)
	}
	if files, err := s.Disk().FS.List(s.Disk().Staging()); err != nil || len(files) > 0 {
		return errs.Join(errs.Errorf("it has the files of snapshots: %q", files), err)
	}
	return findOrphan(s, own)
}

// findOrphan looks for a key that none of a store's replicas accounts for.
func findOrphan(s *store.Store, own map[rangedesc.RangeID]rangedesc.Descriptor) error {
	var spans []keys.Bounds
	for _, desc := range own {
		in := keys.In(desc.Span)
		spans = append(spans, in[:]...)
	}
	slices.SortFunc(spans, func(a, b keys.Bounds) int { return bytes.Compare(a.Start, b.Start) })
	var orphan error
	err := disk.Scan(s.Disk().Reader(), keys.Bounds{Start: keys.State.Key()}, func(key, _ []byte) bool {
		for len(spans) > 0 && bytes.Compare(spans[0].End, key) <= 0 {
			spans = spans[1:]
		}
		kind := keys.Kind(key[0])
		owned := kind == keys.Tombstone || kind == keys.HardState || len(spans) > 0 && bytes.Compare(spans[0].Start, key) <= 0
		if !owned && kind < keys.Receipts {
			_, owned = own[keys.RangeID(key)]
		}
		if !owned {
			orphan = errs.Errorf("it has the orphaned key %q", key)
		}
		return owned
	})
	return errs.Join(err, orphan)
}

// image is all of one replica.
type image struct {
	store rangedesc.StoreID
	wire.Image
	pairs [][2][]byte
}

func (c *Cluster) compare(r rangekit.RangeInfo) error {
	var first *image
	for _, replica := range r.Desc.Replicas {
		if !slices.Contains(c.openStores(), replica.StoreID) {
			continue
		}
		next, err := read(c.store(replica.StoreID), r.Desc)
		if err == nil && first != nil {
			err = first.differs(next)
		}
		if err != nil {
			return errs.Wrapf(err, "%v", r)
		}
		first = cmp.Or(first, next)
	}
	return nil
}

func read(s *store.Store, desc rangedesc.Descriptor) (*image, error) {
	source, err := snap.Open(s.Disk(), desc.RangeID)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	m, decoder := &image{store: s.ID(), Image: source.Image}, snap.NewDecoder(desc.Span, source.Image.Applied.Stats)
	err = source.Chunks(func(chunk []byte, _ wire.Stats) ([]byte, error) {
		return nil, decoder.Chunk(chunk, func(key, value []byte) error {
			m.pairs = append(m.pairs, [2][]byte{key, value})
			return nil
		})
	})
	if err = cmp.Or(err, decoder.End()); err != nil {
		return nil, errors.Wrapf(err, "the data on %v does not match its size", s.ID())
	}
	m.Applied.Stats = decoder.Counted().Replicated()
	return m, nil
}

func (a *image) differs(b *image) error {
	if a.Applied.Last != b.Applied.Last {
		return errs.Errorf("%v has applied %+v and %v has applied %+v", a.store, a.Applied.Last, b.store, b.Applied.Last)
	}
	describe := func(m *image, i int) string {
		if i == len(m.pairs) {
			return "nothing more"
		} else if key := m.pairs[i][0]; keys.Kind(key[0]) == keys.Receipts {
			return fmt.Sprintf("the result %q of the request %q", m.pairs[i][1], key[1:])
		}
		return fmt.Sprintf("%q = %q", keys.User(m.pairs[i][0]), m.pairs[i][1])
	}
	for i := range max(len(a.pairs), len(b.pairs)) {
		if i == len(a.pairs) || i == len(b.pairs) || !slices.EqualFunc(a.pairs[i][:], b.pairs[i][:], bytes.Equal) {
			return &divergence{errs.Errorf("its replicas differ, so the state machine may not be deterministic: %v has %.300s where %v has %.300s",
				a.store, describe(a, i), b.store, describe(b, i))}
		}
	}
	if !bytes.Equal(wire.Encode(&a.Image), wire.Encode(&b.Image)) {
		return &divergence{errs.Errorf("its state differs: %v has %+v and %v has %+v", a.store, a.Image, b.store, b.Image)}
	}
	return nil
}
