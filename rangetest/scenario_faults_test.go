package rangetest_test

import (
	"sync"
	"time"

	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// storyFault is a gate, and what it has caught for replay.
type storyFault struct {
	*rangetest.Gate
	mu       sync.Mutex
	messages []raftgroup.Message
	txns     []wire.Request
}

var faultCommands = commands{
	"crash":       onStores((*rangetest.Cluster).Crash),
	"stop":        onStores((*rangetest.Cluster).Stop),
	"start":       onStores((*rangetest.Cluster).Start),
	"destroy":     onStores((*rangetest.Cluster).Destroy),
	"fail-writes": onStores((*rangetest.Cluster).FailWrites),
	"fail-reads":  onStores((*rangetest.Cluster).FailReads),
	"crash-at-sync": func(s *story, l *line) string {
		s.c.CrashAtSync(l.store(), l.number("n", 1))
		return ""
	},
	"slow-disk": func(s *story, l *line) string {
		s.c.SlowDisk(l.store(), l.duration("sync", time.Second))
		return ""
	},
	"free-space": func(s *story, l *line) string {
		s.c.SetFreeSpace(l.store(), uint64(l.number("bytes", 0)))
		return ""
	},
	"partition": func(s *story, l *line) string {
		s.c.Partition(l.asStores(l.words())...)
		return ""
	},
	"cut": func(s *story, l *line) string {
		senders, recipients := l.stores("from"), l.stores("to")
		for _, from := range senders {
			for _, to := range recipients {
				s.c.Cut(from, to)
			}
		}
		return ""
	},
	"heal": func(s *story, _ *line) string {
		s.c.Heal()
		time.Sleep(moment)
		return ""
	},

	"hold-snapshots":  gateOnStore((*rangetest.Cluster).HoldSnapshots),
	"break-snapshots": gateOnStore((*rangetest.Cluster).BreakSnapshots),
	"hold-ingests":    gateOnStore((*rangetest.Cluster).HoldIngests),
	"stall-disk":      gateOnStore((*rangetest.Cluster).StallDisk),
	"pause": func(s *story, l *line) string {
		at := rangetest.Step{Name: l.word(), Range: l.rangeID()}
		if on := l.stores("on"); on != nil {
			at.Store = on[0]
		}
		s.newFault(l, at.Name).Gate = s.c.PauseAt(at)
		return ""
	},
	"reach": func(s *story, l *line) string {
		for _, name := range l.words() {
			select {
			case <-named(l, s.faults, name).Reached():
			case <-time.After(forever):
				l.fail("nothing reached %s", name)
			}
		}
		time.Sleep(moment)
		return ""
	},
	"release": func(s *story, l *line) string {
		for _, name := range l.words() {
			named(l, s.faults, name).Release()
		}
		time.Sleep(moment)
		return ""
	},
}

func onStores(do func(*rangetest.Cluster, rangedesc.StoreID)) func(*story, *line) string {
	return func(s *story, l *line) string {
		for _, store := range append([]rangedesc.StoreID{l.store()}, l.asStores(l.words())...) {
			do(s.c, store)
		}
		return ""
	}
}

func gateOnStore(open func(*rangetest.Cluster, rangedesc.StoreID) *rangetest.Gate) func(*story, *line) string {
	return func(s *story, l *line) string {
		s.newFault(l, l.name).Gate = open(s.c, l.store())
		return ""
	}
}

func (s *story) newFault(l *line, name string) *storyFault {
	f := new(storyFault)
	s.faults[l.text("as", name)] = f
	return f
}
