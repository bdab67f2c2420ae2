package engine

import (
	"slices"

	"go.etcd.io/raft/v3/raftpb"
)

const (
	windowBytes = 4 << 20 // Of the entries that one read brings from the disk.
	maxWindows  = 4       // Of one log.
	windowTicks = 10      // For which a window is kept after its last use.
)

// windows holds runs of a log's entries that have been read from the disk, oldest first.
// The replica's own applying and each follower that is behind go through one each.
//
// Asking for entries never drops any. So what a driver has just found is still there
// when Raft asks for it.
type windows []window

type window struct {
	entries []*raftpb.Entry // At least one.
	unused  int             // Ticks since it was last asked for.
}

func (w window) start() uint64 { return w.entries[0].GetIndex() }

func (w window) end() uint64 { return w.start() + uint64(len(w.entries)) }

// find returns the first of the entries in [lo, hi), or none if no window has lo.
func (ws windows) find(lo, hi uint64) []*raftpb.Entry {
	for i, w := range ws {
		if w.start() <= lo && lo < w.end() {
			ws[i].unused = 0
			return slices.Clip(w.entries[lo-w.start() : min(hi, w.end())-w.start()])
		}
	}
	return nil
}

// add adds a window, in place of the one that it follows on from or else of the oldest.
func (ws *windows) add(entries []*raftpb.Entry) {
	next := window{entries: entries}
	*ws = slices.DeleteFunc(*ws, func(w window) bool { return w.end() == next.start() })
	if len(*ws) == maxWindows {
		*ws = slices.Delete(*ws, 0, 1)
	}
	*ws = append(*ws, next)
}

func (ws *windows) age() {
	for i := range *ws {
		(*ws)[i].unused++
	}
	*ws = slices.DeleteFunc(*ws, func(w window) bool { return w.unused > windowTicks })
}
