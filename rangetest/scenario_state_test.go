package rangetest_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/storage/records"
	"github.com/rangekit/rangekit/internal/storage/store"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

var stateCommands = commands{
	"ranges":   (*story).ranges,
	"survey":   (*story).survey,
	"history":  (*story).history,
	"replicas": perStore((*story).localReplicas),
	"vote":     perStore((*story).vote),
	"data":     perStore((*story).data),
	"holdings": perStore((*story).holdings),
}

// descriptors reads mask=, and returns how to print a descriptor without those parts.
func (l *line) descriptors() func(rangedesc.Descriptor, rangedesc.StoreID) string {
	mask := l.list("mask")
	if i := slices.IndexFunc(mask, func(part string) bool { return !among([]string{"id", "gen", "leader", "stores"}, part) }); i >= 0 {
		l.fail("it cannot mask %q", mask[i])
	}
	return func(d rangedesc.Descriptor, leader rangedesc.StoreID) string {
		var words []string
		add := func(part, word string) {
			if !slices.Contains(mask, part) {
				words = append(words, word)
			}
		}
		add("id", d.RangeID.String())
		add("span", d.Span.String())
		add("gen", fmt.Sprint("gen=", d.Generation))
		for _, r := range slices.SortedFunc(slices.Values(d.Replicas), func(a, b rangedesc.Replica) int { return int(a.StoreID - b.StoreID) }) {
			if r.StoreID == leader && !slices.Contains(mask, "leader") {
				add("stores", r.String()+"*")
			} else {
				add("stores", r.String())
			}
		}
		if slices.Contains(mask, "stores") {
			words = append(words, fmt.Sprint("replicas=", len(d.Replicas)))
		}
		return strings.Join(words, " ")
	}
}

func (s *story) ranges(l *line) string {
	describe, count := l.descriptors(), l.flag("count")
	ranges, err := l.client().Ranges(s.over, rangedesc.Span{})
	var out []string
	for _, r := range ranges {
		out = append(out, describe(r.Desc, r.Leader)+when(r.Leader == 0, " leaderless"))
	}
	if count {
		out = []string{fmt.Sprint(len(ranges), " ranges")}
	}
	return strings.Join(out, "\n") + when(err != nil, "\n"+classify(err))
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

// survey wakes no range, and needs no quorum.
func (s *story) survey(l *line) string {
	describe, sleep := l.descriptors(), l.flag("sleep")
	survey, err := s.router.Survey(s.over, rangedesc.Span{})
	var b strings.Builder
	for _, r := range survey.Ranges {
		b.WriteString(describe(r.Desc, r.Leader) + when(r.Leader == 0, " leaderless") + when(r.Merging, " merging") + when(sleep && r.Asleep, " asleep") + "\n")
		trouble, _, _ := strings.Cut(r.Trouble, ":")
		b.WriteString(when(trouble != "", "  trouble: "+trouble+"\n"))
		// A clean-up that keeps failing comes and goes at random times.
		if a := r.Activity; a != nil && trouble == "" {
			fmt.Fprintf(&b, "  owner: %s at %s, %d waiting\n", a.Reason, a.Step, a.Waiting)
		}
		for _, snapshot := range r.Snapshots {
			fmt.Fprintf(&b, "  snapshot to %v\n", snapshot.To)
		}
	}
	return b.String() + when(err != nil, classify(err))
}

func (s *story) history(l *line) string {
	describe, last := l.descriptors(), l.number("last", keys.HistorySlots)
	resp, err := s.router.Request(s.over, &wire.Request{Kind: wire.KindHistory, Span: l.target().Span})
	var b strings.Builder
	for _, r := range resp.History[max(len(resp.History)-last, 0):] {
		fmt.Fprintf(&b, "%s by %s: %s\n", r.Kind, r.Reason, describe(r.After, 0))
	}
	return b.String() + when(err != nil, classify(err))
}

// replicas returns those of the stores that are running.
func (s *story) replicas(stores []rangedesc.StoreID) (all []*store.Range) {
	for _, id := range stores {
		if st := s.c.InnerStore(id); st != nil {
			all = append(all, st.Ranges(rangedesc.Span{})...)
		}
	}
	return all
}

// perStore makes a command that looks inside each store that it is given. It
// first lets followers hear of what has just been committed.
func perStore(prepare func(*story, *line) func(*store.Store) ([]string, error)) func(*story, *line) string {
	return func(s *story, l *line) string {
		time.Sleep(moment)
		look := prepare(s, l)
		var b strings.Builder
		for _, id := range l.asStores(l.words()) {
			out, err := []string{"down"}, error(nil)
			if st := s.c.InnerStore(id); st != nil {
				out, err = look(st)
			}
			if err != nil {
				l.fail("%v: %v", id, err)
			} else if len(out) == 0 {
				out = []string{"none"}
			}
			for _, text := range out {
				fmt.Fprintf(&b, "%v: %s\n", id, text)
			}
		}
		return b.String()
	}
}

func (s *story) localReplicas(l *line) func(*store.Store) ([]string, error) {
	describe, id := l.descriptors(), l.rangeID()
	count, role, unapplied, log := l.flag("count"), l.flag("role"), l.flag("unapplied"), l.flag("log")
	return func(st *store.Store) (out []string, err error) {
		stored, _, err := records.Load(st.Disk())
		for _, r := range st.Ranges(rangedesc.Span{}) {
			if id != 0 && r.ID() != id {
				continue
			}
			status := r.Status()
			text := describe(status.Desc, 0) + when(status.Merge != nil, " merging") + when(status.FrozenBy != 0, " frozen") + when(status.Stopped != nil, " stopped")
			text += when(role && status.Leader == status.ID, " elected") + when(role && status.Leading, " serving") + when(role && r.Report().Asleep, " asleep")
			for _, d := range stored {
				if d.State.Desc.RangeID == r.ID() {
					text += when(unapplied, fmt.Sprint(" unapplied=", d.Log.Last()-d.Applied.Last.Index)) + when(log, fmt.Sprint(" log=", d.Log.Last()-d.Log.Truncated()))
				}
			}
			out = append(out, text)
		}
		if count {
			out = []string{fmt.Sprint(len(out), " replicas")}
		}
		return out, err
	}
}

// vote reads the disk, so it also shows a replica that is not initialised.
func (s *story) vote(l *line) func(*store.Store) ([]string, error) {
	desc := l.target()
	return func(st *store.Store) ([]string, error) {
		var hard raftgroup.HardState
		if found, err := st.Disk().Record(keys.HardState.Of(desc.RangeID), &hard); !found {
			return nil, err
		}
		candidate, _ := desc.ByID(rangedesc.ReplicaID(hard.Vote))
		return []string{fmt.Sprintf("%v term=%d", desc.RangeID, hard.Term) + when(hard.Vote != 0, " vote="+candidate.StoreID.String())}, nil
	}
}

// data reads the disk, so it also shows keys that belong to no replica.
func (s *story) data(*line) func(*store.Store) ([]string, error) {
	return func(st *store.Store) ([]string, error) {
		var pairs []string
		err := disk.Scan(st.Disk().Reader(), keys.Data.All(), func(key, value []byte) bool {
			pairs = append(pairs, fmt.Sprintf("%s=%s", keys.User(key), value))
			return true
		})
		if pairs == nil {
			return nil, err
		}
		return []string{strings.Join(pairs, " ")}, err
	}
}

func (s *story) holdings(l *line) func(*store.Store) ([]string, error) {
	leaders := l.flag("leaders")
	return func(st *store.Store) ([]string, error) {
		ctx, cancel := context.WithTimeout(s.over, time.Second)
		defer cancel()
		h, err := st.Holdings(ctx)
		if err != nil {
			return nil, err
		}
		files, err := st.Disk().FS.List(st.Disk().Staging())
		return []string{fmt.Sprintf("snapshots=%d pins=%d files=%d uninitialised=%d", h.Snapshots, h.Pins, len(files), h.Uninitialised) +
			when(leaders, fmt.Sprint(" leaders=", st.Info().Leaders))}, err
	}
}
