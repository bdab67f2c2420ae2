package raftlog

import (
	"encoding/binary"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/wire"
	"github.com/rangekit/rangekit/replica/raftgroup"
)

const (
	// Segments is the number of files in the journal's ring.
	Segments = 8
	// A frame starts on a page of its own, so a torn write harms no earlier frame.
	pageBytes = 4 << 10
	// A frame's header is its stamp, and its records' length and checksum.
	frameHeaderBytes = 16

	uncacheEvery = 1 << 20
)

// Journal is where all of a store's logs are appended to first: a ring of files,
// in which a sync is one write over blocks that are already there. A busy range's
// entries are truncated before the ring comes round, so they never reach Pebble.
//
// It is for one goroutine, except that another may run Frame.Write.
type Journal struct {
	disk  *disk.Disk
	head  wire.JournalHead
	moved bool // head has changed since saveHead last wrote it.
	files [Segments]*segmentFile

	open    Frame             // The frame that add appends to, until Seal.
	entries []raftgroup.Entry // The open frame's records slice their entries from it.
	zeros   []byte            // Frame.Write extends a file with these. They are never changed.
	buffers sync.Pool         // Of *[]byte.
}

type position struct {
	segment uint64 // Counts from one.
	offset  int64
}

type segmentFile struct {
	vfs.File
	size int64
}

func journalDir(d *disk.Disk) string { return d.FS.PathJoin(d.Dir, disk.JournalDir) }

func segmentPath(d *disk.Disk, segment uint64) string {
	return d.FS.PathJoin(journalDir(d), strconv.FormatUint(segment%Segments, 10)+".log")
}

// stamp returns the number that a frame at this position starts with. It tells the
// frame from one that an earlier pass over the ring, or an earlier process, left there.
func stamp(head wire.JournalHead, at position) uint64 {
	return head.Salt ^ at.segment<<24 ^ uint64(at.offset/pageBytes)
}

func checksum(records []byte) uint32 {
	return crc32.Checksum(records, crc32.MakeTable(crc32.Castagnoli))
}

// frameBytes returns the room that a frame takes, whose records have this size.
func frameBytes(size int) int64 {
	return int64(frameHeaderBytes+size+pageBytes-1) / pageBytes * pageBytes
}

// StartJournal spills logs, which must be all that Load gave, and starts an empty
// journal. It makes the writes in b at the same moment, and closes b. A segment
// ends with the frame that takes it to segmentBytes.
func StartJournal(d *disk.Disk, b disk.Batch, logs []*Log, segmentBytes int64) (*Journal, error) {
	j := &Journal{disk: d, open: Frame{at: position{segment: 1}, number: 1}, zeros: make([]byte, segmentBytes/64)}
	j.buffers.New = func() any { return new([]byte) }
	j.head = wire.JournalHead{Salt: rand.Uint64(), First: 1, SegmentBytes: segmentBytes}
	if err := j.openFiles(); err != nil {
		return nil, errs.Join(err, b.Close())
	}
	for _, l := range logs {
		l.Spill(b, AllSegments)
		l.Release()
	}
	j.saveHead(b)
	return j, d.Write(b, true)
}

func (j *Journal) openFiles() error {
	d := j.disk
	if err := d.FS.MkdirAll(journalDir(d), 0o700); err != nil {
		return err
	}
	for i := range j.files {
		f, err := d.OpenFile(segmentPath(d, uint64(i)))
		if err != nil {
			return err
		}
		info, err := f.Stat()
		if err != nil {
			return err
		}
		j.files[i] = &segmentFile{f, info.Size()}
	}
	return disk.SyncDirs(d.FS, journalDir(d), d.Dir)
}

// add puts r with entries in the open frame, and returns the segment that it is in.
func (j *Journal) add(r wire.LogRecord, entries []*raftpb.Entry) uint64 {
	f, from := &j.open, len(j.entries)
	j.entries = raftgroup.AppendEntries(j.entries, entries)
	r.Entries = j.entries[from:]
	f.records = append(f.records, r)
	f.size += (&wire.JournalFrame{Records: f.records[len(f.records)-1:]}).Size()
	return f.at.segment
}

// Pending returns the size of the open frame's records.
func (j *Journal) Pending() int { return j.open.size }

// Frame is records that become durable together.
type Frame struct {
	journal *Journal
	at      position
	number  uint64 // Counts from one.
	stamp   uint64
	records []wire.LogRecord
	size    int // The length of the encoded records.
}

// Seal ends the open frame. It must be written before the next is sealed.
//
// If reclaim is not zero, the frame has ended its segment, and the segment after
// the next will overwrite reclaim. Before that is begun, every log must have been
// spilled up to reclaim, and Reclaimed have been called, durably.
func (j *Journal) Seal() (f Frame, reclaim uint64) {
	f = j.open
	f.journal, f.stamp = j, stamp(j.head, f.at)
	f.size += (&wire.JournalFrame{Number: f.number}).Size()
	next := position{f.at.segment, f.at.offset + frameBytes(f.size)}
	if next.offset >= j.head.SegmentBytes {
		next = position{segment: next.segment + 1}
		if next.segment >= Segments {
			reclaim = next.segment + 1 - Segments
		}
	}
	j.open = Frame{at: next, number: f.number + 1, records: make([]wire.LogRecord, 0, len(f.records))}
	j.entries = make([]raftgroup.Entry, 0, len(j.entries))
	return f, reclaim
}

// Reclaimed adds to b a new head, by which Load skips the segments up to this one.
func (j *Journal) Reclaimed(b disk.Batch, segment uint64) {
	j.head.First = segment + 1
	j.saveHead(b)
}

// Synced says that the last frame to be sealed is durable.
func (j *Journal) Synced() {
	j.head.SyncedSegment = j.open.at.segment
	j.head.SyncedOffset = j.open.at.offset
	j.moved = true
}

// SaveEnd writes how far the journal is durable, if that has moved. A journal that
// is later found shorter is then known to be damaged, and not just torn.
func (j *Journal) SaveEnd(batch func() disk.Batch) {
	if j.moved {
		j.saveHead(batch())
	}
}

func (j *Journal) saveHead(b disk.Batch) {
	b.PutRecord(keys.Journal.Key(), &j.head)
	j.moved = false
}

// Write makes the frame durable.
func (f Frame) Write() error {
	j, size := f.journal, frameBytes(f.size)
	file, end := j.files[f.at.segment%Segments], f.at.offset+size
	buf := j.buffers.Get().(*[]byte)
	*buf = slices.Grow((*buf)[:0], int(size))[:size]
	f.encode(*buf)
	_, err := file.WriteAt(*buf, f.at.offset)
	j.buffers.Put(buf)
	if end > file.size && err == nil {
		// A sync that lengthens a file must write its size too. So a small frame that has
		// to do that makes room for those after it.
		file.size = end
		if 4*size < int64(len(j.zeros)) {
			_, err = file.WriteAt(j.zeros, end)
			file.size += int64(len(j.zeros))
		}
	}
	if err == nil {
		err = file.SyncData()
	}
	if end/uncacheEvery != f.at.offset/uncacheEvery {
		disk.Uncache(file)
	}
	return err
}

func (f Frame) encode(buf []byte) {
	records := buf[frameHeaderBytes:][:f.size]
	wire.Fill(records, &wire.JournalFrame{Records: f.records, Number: f.number})
	binary.BigEndian.PutUint64(buf, f.stamp)
	binary.BigEndian.PutUint32(buf[8:], uint32(f.size))
	binary.BigEndian.PutUint32(buf[12:], checksum(records))
	clear(buf[frameHeaderBytes+f.size:])
}
