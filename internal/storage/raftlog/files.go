package raftlog

import (
	"io/fs"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/internal/wire"
)

// CheckFiles returns an error if the journal lacks a file. It changes nothing, and
// is for disk.Options.Check.
//
// The head is first saved when all the files are durable. So a store without one
// needs none: it is of format 1, or its first start was cut short.
func CheckFiles(d *disk.Disk) error {
	found, err := d.Record(keys.Journal.Key(), new(wire.JournalHead))
	if !found {
		return err
	}
	var missing []string
	for segment := range uint64(Segments) {
		path := segmentPath(d, segment)
		_, err := d.FS.Stat(path)
		if errors.Is(err, fs.ErrNotExist) {
			missing = append(missing, d.FS.PathJoin(disk.JournalDir, d.FS.PathBase(path)))
		} else if err != nil {
			return errors.Wrap(err, "reading the journal")
		}
	}
	if len(missing) > 0 {
		return disk.Missing(missing...)
	}
	return nil
}
