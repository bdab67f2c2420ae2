package disk

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2"
)

// A marker of Pebble's is an empty file named marker.<what>.<count>.<value>. Of
// several for one thing, the one with the highest count holds.
const (
	manifestMarker = "marker.manifest."
	versionMarker  = "marker.format-version."
)

// Pebble numbers its logs, tables, manifests and options from one counter.
func logName(n uint64) string      { return fmt.Sprintf("%06d.log", n) }
func tableName(n uint64) string    { return fmt.Sprintf("%06d.sst", n) }
func manifestName(n uint64) string { return fmt.Sprintf("MANIFEST-%06d", n) }

// listing is the names in a store's directory, and what they alone can tell.
type listing []string

func (l listing) has(name string) bool { return slices.Contains(l, name) }

func (l listing) hasPrefix(prefix string) bool {
	return slices.ContainsFunc(l, func(name string) bool { return strings.HasPrefix(name, prefix) })
}

// numbers returns, in order, each n for which prefix+n+suffix is a name.
func (l listing) numbers(prefix, suffix string) (all []uint64) {
	for _, name := range l {
		rest, starts := strings.CutPrefix(name, prefix)
		digits, ends := strings.CutSuffix(rest, suffix)
		n, err := strconv.ParseUint(digits, 10, 64)
		if starts && ends && err == nil {
			all = append(all, n)
		}
	}
	slices.Sort(all)
	return all
}

// newest returns the highest number that follows prefix in a name, or zero.
func (l listing) newest(prefix string) uint64 { return slices.Max(append(l.numbers(prefix, ""), 0)) }

// hasRun reports whether Pebble's database was once whole here. Each of these is
// made only after both of its markers are durable, so a creation that was cut
// short has none, and may begin again.
func (l listing) hasRun() bool {
	return l.newest("OPTIONS-") != 0 || len(l.numbers("", ".sst")) > 0 || l.has(JournalDir)
}

// looksLikeStore reports whether this is a store, whatever became of its format
// marker. Pebble's files alone are no proof: they may be another program's.
func (l listing) looksLikeStore() bool {
	return l.hasPrefix("marker.") && l.hasPrefix("MANIFEST-") && (l.has(stagingDir) || l.has(JournalDir) || l.has(recentLogsFile))
}

// openedAfter reports whether an open has finished since this manifest was begun.
// An open flushes the old logs, which begins a manifest, then creates its own log,
// and then writes its options.
func (l listing) openedAfter(manifest uint64) bool { return l.newest("OPTIONS-") > manifest }

// firstLog returns the log that the last open created, if the numbers prove which
// that was: the only one between its manifest and its options.
func (l listing) firstLog(manifest uint64) (n uint64, known bool) {
	return manifest + 1, l.newest("OPTIONS-") == manifest+2
}

// manifestStandIn returns the name that a lost manifest marker may be given, or ""
// if there is doubt. With the wrong manifest, Pebble would delete live tables.
func (l listing) manifestStandIn() string {
	newest := l.newest("MANIFEST-")
	// One open must have finished since it was begun. With none it may be half written,
	// and with two the second has begun a later one.
	opens := slices.DeleteFunc(l.numbers("OPTIONS-", ""), func(n uint64) bool { return n < newest })
	// Pebble keeps the manifest before the current one, so one that is alone may be that.
	_, ofLastOpen := l.firstLog(newest)
	mayBeObsolete := len(l.numbers("MANIFEST-", "")) < 2 && !ofLastOpen
	if newest == 0 || len(opens) != 1 || mayBeObsolete {
		return ""
	}
	// The lost marker's count was at most this, so it cannot prevail if it turns up later.
	return fmt.Sprintf("%s%06d.%s", manifestMarker, newest, manifestName(newest))
}

// versionStandIn returns the name of the version marker. Every store has the same:
// Pebble creates a database at its oldest format, and counts each step from there.
func versionStandIn() string {
	return fmt.Sprintf("%s%06d.%03d", versionMarker, uint64(pebbleFormat-pebble.FormatMinSupported), uint64(pebbleFormat))
}
