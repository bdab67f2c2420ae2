package raftlog

import (
	"cmp"
	"encoding/binary"
	"io"
	"io/fs"
	"slices"

	"github.com/cockroachdb/errors"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

// Load reads the logs of these ranges, from Pebble and then from the journal. It
// also returns how many frames the journal has had. It changes nothing. A log that lies
// in a damaged table is no error: the caller must ask each for its Damage.
func Load(d *disk.Disk, ids []rangedesc.RangeID) (logs []*Log, frames uint64, err error) {
	logs = make([]*Log, len(ids))
	byID := make(map[rangedesc.RangeID]*Log, len(ids))
	for i, id := range ids {
		logs[i] = &Log{disk: d, id: id}
		if err := logs[i].load(); err != nil {
			return nil, 0, errors.Wrapf(err, "%v", id)
		}
		byID[id] = logs[i]
	}
	err = readJournal(d, func(segment uint64, frame *wire.JournalFrame) error {
		frames = frame.Number
		for i := range frame.Records {
			record := &frame.Records[i]
			l := byID[record.Range]
			if l == nil || l.epoch != record.Epoch {
				continue
			}
			if err := l.replay(segment, record); err != nil {
				return err
			}
		}
		return nil
	})
	return logs, frames, err
}

func (l *Log) load() error {
	var start wire.LogStart
	_, err1 := l.disk.Record(keys.HardState.Of(l.id), &l.hard)
	_, err2 := l.disk.Record(keys.Truncated.Of(l.id), &start)
	if err := errs.Join(err1, err2); err != nil {
		return err
	}
	l.truncated, l.epoch = raftgroup.EntryID{Index: start.Index, Term: start.Term}, start.Epoch
	err := scan(l.disk, l.id, l.truncated.Index+1, keys.Log.AllOf(l.id).End, func(_, term uint64, _ byte, data []byte) {
		l.note(term, data, 0)
	})
	l.spilled = l.Last()
	if disk.IsDamage(err) {
		l.damage = errors.Wrapf(err, "reading the log of %v", l.id)
		return nil
	}
	return err
}

// replay adds to the log what a journal record has and the log lacks. The log was
// loaded from Pebble, so it may be either ahead of the record or behind it.
func (l *Log) replay(segment uint64, r *wire.LogRecord) error {
	l.AssumeUpTo(r.Index - 1)
	if r.Index > l.Last()+1 {
		return missing(l.id, l.Last()+1)
	}
	if h := r.Hard; h.Term > l.hard.Term || h.Term == l.hard.Term && h.Vote != 0 {
		l.hard.Term, l.hard.Vote = h.Term, h.Vote
	}
	l.hard.Commit = max(l.hard.Commit, r.Hard.Commit)
	l.journaled = segment
	for i, e := range r.Entries {
		if index := r.Index + uint64(i); index > l.Last() {
			l.note(e.Term, e.Data, segment)
			l.tail = append(l.tail, newEntry(index, e.Term, e.Kind(), e.Data))
		}
	}
	return nil
}

func newEntry(index, term uint64, kind raftpb.EntryType, data []byte) *raftpb.Entry {
	return &raftpb.Entry{Index: &index, Term: &term, Type: &kind, Data: slices.Clone(data)}
}

// readJournal visits the journal's frames in order.
//
// The first frame that is not whole ends it: that one was being written. A frame
// is begun only when the one before is durable, so a later one proves damage. So does
// an end that is short of where the head says that the journal had got to.
func readJournal(d *disk.Disk, visit func(segment uint64, frame *wire.JournalFrame) error) error {
	var head wire.JournalHead
	if found, err := d.Record(keys.Journal.Key(), &head); !found {
		return err
	}
	var data []byte
	var end *position
	for segment := head.First; segment < head.First+Segments; segment++ {
		var err error
		data, err = readFile(d, segmentPath(d, segment), data)
		if errors.Is(err, fs.ErrNotExist) {
			return errs.Errorf("the journal has lost %s: %s", segmentPath(d, segment), remedy)
		}
		if err != nil {
			return errors.Wrap(err, "reading the journal")
		}
		for at := (position{segment: segment}); at.offset < head.SegmentBytes; {
			records, whole := frameAt(data[min(at.offset, int64(len(data))):], stamp(head, at))
			switch {
			case !whole && end == nil:
				end = new(at)
				if cmp.Or(cmp.Compare(at.segment, head.SyncedSegment), cmp.Compare(at.offset, head.SyncedOffset)) < 0 {
					return damagedAt(d, at)
				}
			case !whole:
			case end != nil:
				return damagedAt(d, *end)
			default:
				var frame wire.JournalFrame
				if err := frame.Unmarshal(records); err != nil {
					return err
				}
				if err := visit(segment, &frame); err != nil {
					return err
				}
			}
			at.offset += frameBytes(len(records))
		}
	}
	return nil
}

// remedy ends the error of a journal that has lost what it acknowledged.
const remedy = "wipe this store's directory to have it join as a new store, and drain the old one"

func damagedAt(d *disk.Disk, at position) error {
	return errs.Errorf("the journal is damaged at byte %d of %s: %s", at.offset, segmentPath(d, at.segment), remedy)
}

func frameAt(data []byte, stamp uint64) (records []byte, whole bool) {
	if len(data) < frameHeaderBytes || binary.BigEndian.Uint64(data) != stamp {
		return nil, false
	}
	size, records := binary.BigEndian.Uint32(data[8:]), data[frameHeaderBytes:]
	if uint64(size) > uint64(len(records)) || checksum(records[:size]) != binary.BigEndian.Uint32(data[12:]) {
		return nil, false
	}
	return records[:size], size > 0
}

// readFile returns a file's contents, in buf's memory if that is large enough.
func readFile(d *disk.Disk, path string, buf []byte) (_ []byte, err error) {
	f, err := d.FS.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { err = errs.Join(err, f.Close()) }()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	buf = slices.Grow(buf[:0], int(info.Size()))[:info.Size()]
	_, err = io.ReadFull(f, buf)
	return buf, err
}
