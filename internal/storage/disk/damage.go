package disk

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/cockroachdb/errors"
	"github.com/cockroachdb/pebble/v2"

	"github.com/rangekit/rangekit/internal/base"
	"github.com/rangekit/rangekit/internal/errs"
	"github.com/rangekit/rangekit/internal/storage/keys"
)

// Damage is keys that cannot be trusted, since a table has lost what it said of them.
// An Excise of exactly its bounds removes it without reading it.
type Damage struct {
	keys.Bounds
	Cause error
}

// IsDamage reports whether err says that a table does not hold what was written to it.
func IsDamage(err error) bool { return pebble.IsCorruptionError(err) }

// suspects is the files in which damage has been met and may remain.
type suspects struct {
	// DamageMet rings when Damage may have more to tell.
	DamageMet base.Bell

	mu      sync.Mutex
	reports map[string]int // How often damage was met in each file, by its path.
	// findings spares Damage from reading a table twice. It is replaced, never changed.
	findings map[pebble.TableNum]finding
}

// finding is the outcome of examining a table.
type finding struct {
	damage  *Damage // Nil if it was sound.
	reports int     // Its file's count beforehand. A later report casts doubt on a sound table.
}

// corruptionMet is called by whatever read the table, which gets an error too.
func (d *Disk) corruptionMet(info pebble.DataCorruptionInfo) {
	if d.Err() != nil { // A failed disk only pretends to write its tables.
		return
	}
	if first := d.Suspect(info.Path, info.Details); first {
		d.guardWipe(info)
	}
}

// Suspect has Damage examine the tables in the file at path. It reports whether that is news.
func (d *Disk) Suspect(path string, why error) (first bool) {
	s := &d.suspects
	s.mu.Lock()
	s.reports[path]++
	first = s.reports[path] == 1
	s.mu.Unlock()
	if first {
		d.log.Error("corrupt data", "file", path, errs.Attr(why))
	}
	s.DamageMet.Ring()
	return first
}

// SuspectNames returns the suspect files in the form that keys.Suspects has.
func (d *Disk) SuspectNames() string {
	reports, _ := d.currentSuspects()
	var names []string
	for _, path := range slices.Sorted(maps.Keys(reports)) {
		names = append(names, d.FS.PathBase(path))
	}
	return strings.Join(names, " ")
}

// RecallSuspects has Damage examine the files that an earlier run saved under keys.Suspects, and
// returns their names. Otherwise a replica could be put on top of damage that nothing has met again.
func (d *Disk) RecallSuspects() (names string, err error) {
	saved, _, err := Get(d.db, keys.Suspects.Key())
	d.mu.Lock()
	defer d.mu.Unlock()
	for name := range strings.FieldsSeq(string(saved)) {
		d.reports[d.FS.PathJoin(d.Dir, name)]++
	}
	return string(saved), err
}

// Damaged reports whether damage has been met that may still be there.
func (d *Disk) Damaged() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.reports) > 0
}

// Damage returns the damage that has been met and is still there, in key order. No two
// overlap or touch. It reads each suspect table once, and is for one goroutine at a time.
func (d *Disk) Damage(ctx context.Context) ([]Damage, error) {
	reports, earlier := d.currentSuspects()
	if len(reports) == 0 {
		return nil, nil
	}
	tables, err := d.Tables()
	if err != nil {
		return nil, err
	}
	var all []Damage
	findings := map[pebble.TableNum]finding{}
	cleared := maps.Clone(reports)
	for _, t := range tables {
		if reports[t.Path] == 0 {
			continue
		}
		f := earlier[t.number]
		if f.damage == nil && f.reports != reports[t.Path] {
			f.reports = reports[t.Path]
			f.damage, err = d.examine(ctx, t)
			if err != nil {
				return nil, errs.Wrapf(err, "examining %q", t.Path)
			}
		}
		findings[t.number] = f
		if f.damage != nil {
			all = append(all, *f.damage)
			delete(cleared, t.Path)
		}
	}
	d.updateSuspects(findings, cleared)
	return coalesce(all), nil
}

func (s *suspects) currentSuspects() (reports map[string]int, findings map[pebble.TableNum]finding) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.reports), s.findings
}

// update replaces the findings, and drops the cleared files that have had no report since.
func (s *suspects) updateSuspects(findings map[pebble.TableNum]finding, cleared map[string]int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.findings = findings
	maps.DeleteFunc(s.reports, func(path string, count int) bool { return cleared[path] == count })
}

// coalesce joins the damage that overlaps or touches, since an excise reads every table
// at both of its ends.
func coalesce(all []Damage) (joined []Damage) {
	slices.SortFunc(all, func(a, b Damage) int { return bytes.Compare(a.Start, b.Start) })
	for _, next := range all {
		last := len(joined) - 1
		switch {
		case last < 0 || bytes.Compare(joined[last].End, next.Start) < 0:
			joined = append(joined, next)
		case bytes.Compare(joined[last].End, next.End) < 0:
			joined[last].End = next.End
		}
	}
	return joined
}

// Excise durably removes all that is within bounds from every table. The caller holds
// the ingest slot. If it meets further damage it changes nothing, and Damage will tell of
// that. Any other error fails the disk.
func (d *Disk) Excise(bounds keys.Bounds) error {
	if err := d.Err(); err != nil {
		return err
	}
	err := d.beginWipe(bounds)
	if err == nil {
		err = d.unqueued(func() error { return d.db.Excise(context.Background(), pebble.KeyRange(bounds)) })
	}
	d.iters.writes.Add(1)
	if err != nil {
		d.updateSuspects(nil, nil) // A table may have more damage than was found in it.
		return errors.Wrap(d.failUnlessDamage(err), "excising")
	}
	d.compactor.resume()
	d.reclaimer.written.Ring()
	return d.Err()
}

func (d *Disk) failUnlessDamage(err error) error {
	if IsDamage(err) {
		return err
	}
	d.Fail(err)
	return d.Err()
}
