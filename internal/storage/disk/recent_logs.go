package disk

import (
	"encoding/binary"
	"hash/crc32"
	"io"
	"io/fs"

	"github.com/cockroachdb/errors"
	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/rangekit/rangekit/internal/errs"
)

// The file has the numbers of the logs, newest first and padded with zeros, and then
// their CRC-32. It fits in a sector, and is overwritten in place.
const (
	recentLogsFile  = "LOGS"
	recentLogsKept  = 63
	recentLogsBytes = 8*recentLogsKept + crc32.Size
)

// recentLogs records which write-ahead logs Pebble has created since it was opened.
// Pebble keeps no such record, so it cannot tell that one is missing.
//
// A log is recorded only once its name is durable. So the file may be stale, torn or
// lost, and then proves less, but it never names a log that did not exist. That is why
// it needs no sync while the store runs.
type recentLogs struct {
	file    latchedFile
	numbers [recentLogsKept]uint64 // Pebble creates one log at a time, so this needs no lock.
}

// recordLogs has l keep the file of recent logs.
func (d *Disk) recordLogs(l *pebble.EventListener) error {
	f, err := d.OpenFile(d.FS.PathJoin(d.Dir, recentLogsFile))
	if err != nil {
		return err
	}
	d.recentLogs = &recentLogs{file: latchedFile{File: f, latch: d.latch}}
	l.WALCreated = d.recentLogs.add
	return nil
}

// add runs on the goroutine of the write that has filled the memtable.
func (r *recentLogs) add(info pebble.WALCreateInfo) {
	if info.Err != nil {
		return
	}
	copy(r.numbers[1:], r.numbers[:])
	r.numbers[0] = uint64(info.FileNum)
	data := make([]byte, 0, recentLogsBytes)
	for _, n := range r.numbers {
		data = binary.BigEndian.AppendUint64(data, n)
	}
	data = binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
	// A failed disk only pretends to create logs, and the latch drops this too.
	_ = r.file.change(func() error {
		_, err := r.file.WriteAt(data, 0)
		return err
	})
}

// sync latches its error. It does nothing for a read-only disk, where r is nil.
func (r *recentLogs) sync() {
	if r != nil {
		_ = r.file.Sync()
	}
}

// readRecentLogs returns the logs on record, or none if the file is missing or torn.
func readRecentLogs(files vfs.FS, dir string) (logs []uint64, err error) {
	f, err := files.Open(files.PathJoin(dir, recentLogsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(f, recentLogsBytes))
	err = errs.Join(err, f.Close())
	if err != nil || len(data) < recentLogsBytes {
		return nil, err
	}
	numbers, sum := data[:8*recentLogsKept], data[8*recentLogsKept:]
	if crc32.ChecksumIEEE(numbers) != binary.BigEndian.Uint32(sum) {
		return nil, nil
	}
	for ; len(numbers) > 0; numbers = numbers[8:] {
		if n := binary.BigEndian.Uint64(numbers); n != 0 {
			logs = append(logs, n)
		}
	}
	return logs, nil
}
