package disk

import (
	"bytes"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/rangekit/rangekit/internal/storage/keys"
)

// Table is one of Pebble's live tables.
type Table struct {
	// Path is that of its file. An excise cuts a table into several that share one.
	Path   string
	Bounds keys.Bounds

	number pebble.TableNum
}

// Tables returns the live tables, level by level.
func (d *Disk) Tables() ([]Table, error) {
	levels, err := d.db.SSTables()
	var all []Table
	for _, t := range slices.Concat(levels...) {
		all = append(all, d.tableOf(t))
	}
	return all, err
}

func (d *Disk) tableOf(t pebble.SSTableInfo) Table {
	bounds := keys.Bounds{Start: t.Smallest.UserKey, End: t.Largest.UserKey}
	if !t.Largest.IsExclusiveSentinel() {
		bounds.End = successor(bounds.End)
	}
	path := d.FS.PathJoin(d.Dir, tableName(uint64(t.BackingSSTNum)))
	return Table{Path: path, Bounds: bounds, number: t.FileNum}
}

// successor returns the least key after key.
func successor(key []byte) []byte { return slices.Concat(key, []byte{0}) }

// Overlap reports whether a and b share a key.
func Overlap(a, b keys.Bounds) bool {
	start := slices.MaxFunc([][]byte{a.Start, b.Start}, bytes.Compare)
	return a.Contains(start) && b.Contains(start)
}

// VitalBounds returns the bounds of the records that a store cannot do without: its own,
// the votes, the tombstones, and those that say which replicas it has.
func VitalBounds() []keys.Bounds {
	return []keys.Bounds{{End: keys.History.Key()}, {Start: keys.HardState.Key(), End: keys.Log.Key()}}
}

// Vital reports whether bounds may hold such a record.
func Vital(bounds keys.Bounds) bool {
	return slices.ContainsFunc(VitalBounds(), func(vital keys.Bounds) bool { return Overlap(bounds, vital) })
}

// endTablesByKind is a pebble.SpanPolicyFunc that gives records, logs, receipts and data
// tables of their own. So damage to the bulk of a store spares its vital records, and the
// bounds of a damaged block never run from the end of one kind over the start of the next.
func endTablesByKind(start []byte) (policy pebble.SpanPolicy, end []byte, _ error) {
	for _, kind := range [...]keys.Kind{keys.Log, keys.Receipts, keys.Data} {
		if bytes.Compare(start, kind.Key()) < 0 {
			return policy, kind.Key(), nil
		}
	}
	return policy, nil, nil
}

// Room returns about how much of the tables the keys in bounds take.
func (d *Disk) Room(bounds keys.Bounds) (uint64, error) {
	return d.db.EstimateDiskUsage(bounds.Start, bounds.End)
}
