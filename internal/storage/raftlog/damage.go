package raftlog

import "github.com/rangekit/rangekit/internal/storage/keys"

// Damage returns why Load could not read the log's spilled entries, or nil. A damaged log
// may be shorter than what its replica has acknowledged, so that replica must neither vote
// nor lead. The log can still be spilled, so nothing more is lost if the damage passes.
func (l *Log) Damage() error { return l.damage }

// AssumeUpTo has a damaged log count the entries up to index as spilled, though it could
// not read them. It does nothing to a sound log, or once the journal has added entries.
func (l *Log) AssumeUpTo(index uint64) {
	if l.damage == nil || len(l.tail) > 0 {
		return
	}
	for l.Last() < index {
		l.note(l.Term(l.Last()), nil, 0)
	}
	l.spilled = l.Last()
}

// Stored returns the bounds of the entries that the log needs from Pebble.
func (l *Log) Stored() keys.Bounds {
	if l.damage != nil {
		return keys.Log.AllOf(l.id) // There is no telling where it ends.
	}
	return keys.Bounds{Start: keys.Log.At(l.id, l.truncated.Index+1), End: keys.Log.At(l.id, l.spilled+1)}
}
