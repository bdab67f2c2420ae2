package disk

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/rangekit/rangekit/internal/storage/keys"
)

func list(t *testing.T, files vfs.FS) listing {
	t.Helper()
	names, err := files.List(dir)
	check(t, err)
	slices.Sort(names)
	return names
}

// contents returns the files that are directly in the store's directory.
func contents(t *testing.T, files vfs.FS) map[string]string {
	t.Helper()
	all := map[string]string{}
	for _, name := range list(t, files) {
		if name == stagingDir {
			continue
		}
		f, err := files.Open(files.PathJoin(dir, name))
		check(t, err)
		data, err := io.ReadAll(f)
		check(t, errors.Join(err, f.Close()))
		all[name] = string(data)
	}
	return all
}

func writeFile(t *testing.T, files vfs.FS, name, text string) {
	t.Helper()
	f, err := files.Create(files.PathJoin(dir, name), vfs.WriteCategoryUnspecified)
	check(t, err)
	_, err = f.Write([]byte(text))
	check(t, errors.Join(err, f.Close()))
}

// lacking returns a copy of files without the names that have these prefixes.
func lacking(t *testing.T, files *vfs.MemFS, prefixes ...string) *vfs.MemFS {
	t.Helper()
	files = files.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(0, 0))})
	for _, name := range list(t, files) {
		if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			check(t, files.RemoveAll(files.PathJoin(dir, name)))
		}
	}
	check(t, SyncDirs(files, dir)) // Or the next copy would have them again.
	return files
}

// wantRefusal checks that opening fails, says this and changes nothing. It returns the text.
func wantRefusal(t *testing.T, files vfs.FS, says string) string {
	t.Helper()
	before := contents(t, files)
	d, err := open(files)
	if err == nil {
		check(t, d.Close())
		t.Fatalf("it opened, and should have said %q", says)
	}
	if !strings.Contains(err.Error(), says) {
		t.Errorf("got %q, want it to say %q", err, says)
	}
	if !maps.Equal(before, contents(t, files)) {
		t.Errorf("the files changed: %v", err)
	}
	return err.Error()
}

// afterRuns returns a store that was opened and closed once for each key, and has it.
func afterRuns(t *testing.T, keys ...string) *vfs.MemFS {
	t.Helper()
	files := vfs.NewCrashableMem()
	for _, key := range keys {
		d, err := open(files)
		check(t, err)
		check(t, errors.Join(put(d, key), d.Close(), SyncDirs(files, dir)))
	}
	return files
}

// withLiveLogs returns a store that was killed while its flush was held up. It has
// four logs, and needs them all: those of "a", of "b", of an ingest and of "c".
func withLiveLogs(t *testing.T) (killed *vfs.MemFS) {
	t.Helper()
	files, held := vfs.NewCrashableMem(), make(chan struct{})
	d, err := open(errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpCreate && strings.HasSuffix(op.Path, ".sst") && !strings.Contains(op.Path, stagingDir) {
			<-held
		}
		return nil
	})))
	check(t, err)
	check(t, put(d, "a"))
	_, err = d.AsyncFlush()
	check(t, errors.Join(err, put(d, "b")))
	tables := d.NewTables(Flushed)
	check(t, errors.Join(tables.Next(), tables.Set([]byte("b"), []byte{7: 1}), tables.Set([]byte("ingested"), []byte{7: 1})))
	check(t, errors.Join(tables.Ingest(t.Context(), keys.Bounds{}), tables.Discard(), put(d, "c")))
	killed = lacking(t, files)
	close(held)
	check(t, d.Close())
	return killed
}

func TestEachOfSeveralLiveLogsIsMissed(t *testing.T) {
	files := withLiveLogs(t)
	logs := list(t, files).numbers("", ".log")
	if len(logs) != 4 {
		t.Fatalf("the logs are %v, want four", logs)
	}
	for _, n := range logs {
		wantRefusal(t, lacking(t, files, logName(n)), "missing "+logName(n)+", and")
	}
	wantRefusal(t, lacking(t, files, logName(logs[1]), logName(logs[3])), logName(logs[1])+", "+logName(logs[3]))
	for _, key := range []string{"a", "b", "ingested", "c"} {
		wantKey(t, lacking(t, files), key)
	}
}

func TestTableOfAQueuedIngestIsMissed(t *testing.T) {
	files := withLiveLogs(t)
	tables := list(t, files).numbers("", ".sst")
	if len(tables) != 1 {
		t.Fatalf("the tables are %v, want only the ingest's", tables)
	}
	wantRefusal(t, lacking(t, files, tableName(tables[0])), "missing "+tableName(tables[0]))
}

// afterFlushes returns a store whose first log is flushed, and its one live log.
func afterFlushes(t *testing.T) (files *vfs.MemFS, live string) {
	t.Helper()
	files = afterRuns(t, "a")
	d, err := open(files)
	check(t, err)
	check(t, errors.Join(put(d, "b"), d.db.Flush(), put(d, "c"), d.db.Flush(), put(d, "d"), d.Close()))
	files = files.CrashClone(vfs.CrashCloneCfg{}) // What Close has not synced is lost.
	return files, logName(slices.Max(list(t, files).numbers("", ".log")))
}

func TestOnlyLogsThatAreNotFlushedAreMissed(t *testing.T) {
	files, live := afterFlushes(t)
	wantRefusal(t, lacking(t, files, live), "missing "+live)
	for _, n := range list(t, files).numbers("", ".log") {
		if logName(n) != live {
			files = lacking(t, files, logName(n))
		}
	}
	for _, key := range []string{"a", "b", "c", "d"} {
		wantKey(t, files, key)
	}
}

// Earlier versions kept no record.
func TestLogIsMissedWithNoRecordOfIt(t *testing.T) {
	files, live := afterFlushes(t)
	wantRefusal(t, lacking(t, files, live, recentLogsFile), "missing its newest write-ahead log")
	wantRefusal(t, lacking(t, afterRuns(t, "a"), "000002.log", recentLogsFile), "missing 000002.log")
}

func TestRecordOfLogsIsDurableOnceOpen(t *testing.T) {
	files := vfs.NewCrashableMem()
	d, err := open(files)
	check(t, err)
	logs, err := readRecentLogs(files.CrashClone(vfs.CrashCloneCfg{}), dir)
	check(t, errors.Join(err, d.Close()))
	if want := list(t, files).numbers("", ".log"); !slices.Equal(logs, want) {
		t.Errorf("the logs on record are %v, want %v", logs, want)
	}
}

func TestTornRecordOfLogsIsIgnored(t *testing.T) {
	files := afterRuns(t, "a")
	whole := contents(t, files)[recentLogsFile]
	for _, torn := range []string{"", whole[:100], "\x01" + whole[1:], strings.Repeat("\x00", len(whole))} {
		files := lacking(t, files)
		writeFile(t, files, recentLogsFile, torn)
		wantKey(t, files, "a")
	}
}

func TestLogThatAFailedDiskNeverMadeIsNotMissed(t *testing.T) {
	files := vfs.NewMem()
	d, err := open(files)
	check(t, err)
	check(t, put(d, "a"))
	d.Fail(errorfs.ErrInjected)
	_, err = d.AsyncFlush()
	check(t, errors.Join(err, d.Close()))
	wantKey(t, files, "a")
}

func TestStandInForAMarkerOpensTheStoreWhole(t *testing.T) {
	for _, keys := range [][]string{{"a"}, {"a", "b"}, {"a", "b", "c", "d"}} {
		for _, prefix := range []string{manifestMarker, versionMarker} {
			files := afterRuns(t, keys...)
			names := list(t, files)
			lost := names[slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(name, prefix) })]
			files = lacking(t, files, lost)
			_, advice, _ := strings.Cut(wantRefusal(t, files, "missing "+prefix+"*"), "an empty file named ")
			standIn, _, _ := strings.Cut(advice, " ")
			writeFile(t, files, standIn, "")
			wantKey(t, files, keys[0])
			writeFile(t, files, lost, "") // It turns up after all, and must do no harm.
			for _, key := range keys {
				wantKey(t, files, key)
			}
		}
	}
}

func TestNoStandInNamesADoubtfulManifest(t *testing.T) {
	files := afterRuns(t, "a", "b", "c")
	current := list(t, files).newest("MANIFEST-")
	halfWritten := lacking(t, files, manifestMarker)
	writeFile(t, halfWritten, manifestName(current+10), "")
	obsolete := lacking(t, files, manifestMarker, manifestName(current))
	// A power cut can bring back what the last open deleted.
	twoObsolete := lacking(t, obsolete)
	writeFile(t, twoObsolete, manifestName(1), "")
	writeFile(t, twoObsolete, fmt.Sprintf("OPTIONS-%06d", current-1), "")
	for _, files := range []vfs.FS{halfWritten, obsolete, twoObsolete, lacking(t, files, manifestMarker, "MANIFEST-")} {
		if text := wantRefusal(t, files, "missing "+manifestMarker); strings.Contains(text, "stands in") {
			t.Errorf("with %v it says %q", list(t, files), text)
		}
	}
}

func TestAnySignOfARunKeepsPebbleFromStartingAfresh(t *testing.T) {
	for _, sign := range []string{"OPTIONS-000003", "000005.sst", JournalDir} {
		files := lacking(t, afterRuns(t, "a"), "marker.", "OPTIONS-")
		writeFile(t, files, sign, "")
		wantRefusal(t, files, "missing "+manifestMarker)
	}
}

// Its owner must not be told to empty it.
func TestAnotherProgramsPebbleIsForeign(t *testing.T) {
	files := afterRuns(t, "a")
	wantRefusal(t, lacking(t, files, marker), "missing "+marker)
	wantRefusal(t, lacking(t, files, marker, stagingDir, recentLogsFile), "foreign")
}

// powerCuts runs work on files, and returns what a power cut before each of its writes
// would leave: with none of what was not synced, with all of it, and with some.
func powerCuts(files *vfs.MemFS, mixes int, work func(vfs.FS)) (cuts []*vfs.MemFS) {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(1, 2))
	work(errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() != errorfs.OpIsWrite {
			return nil
		}
		mu.Lock()
		defer mu.Unlock()
		for _, kept := range append(slices.Repeat([]int{50}, mixes), 0, 100) {
			cuts = append(cuts, files.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: kept, RNG: random}))
		}
		return nil
	})))
	return cuts
}

func TestPowerCutNeverLooksLikeAMissingFile(t *testing.T) {
	for name, c := range map[string]struct {
		files *vfs.MemFS
		keys  []string
	}{
		"creation":  {vfs.NewCrashableMem(), nil},
		"reopening": {afterRuns(t, "a", "b"), []string{"a", "b"}},
		"live logs": {withLiveLogs(t), []string{"a", "b", "ingested", "c"}},
	} {
		t.Run(name, func(t *testing.T) {
			run := func(files vfs.FS, flushes int) {
				d, err := open(files)
				check(t, err)
				for _, key := range c.keys {
					if n, err := d.Number([]byte(key)); n != 1 {
						t.Errorf("%s was lost: %v", key, err)
					}
				}
				for i := range flushes {
					check(t, errors.Join(put(d, fmt.Sprint("new", i)), d.db.Flush()))
				}
				check(t, d.Close())
			}
			// The third log of a run is a recycled one.
			cuts := powerCuts(c.files, 6, func(files vfs.FS) { run(files, 2) })
			if len(cuts) < 100 {
				t.Fatalf("only %d cuts", len(cuts))
			}
			for i, cut := range cuts {
				if i%101 != 0 {
					run(cut, 0)
					continue
				}
				// Now and then, the power fails again in the open that follows.
				for _, again := range powerCuts(cut, 1, func(files vfs.FS) { run(files, 0) }) {
					run(again, 0)
				}
			}
		})
	}
}
