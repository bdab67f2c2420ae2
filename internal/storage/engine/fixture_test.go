package engine

import (
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/raftlog"
	"github.com/rangekit/rangekit/internal/testing/disktest"
)

const testSegmentBytes = 8 << 10

// rig is an engine on a disk that a test can hold up, break or cut the power to. The
// test's goroutine is the committer's owner.
type rig struct {
	*Committer
	t     *testing.T
	files *vfs.MemFS
	disk  *disk.Disk

	mu     sync.Mutex
	events []func()
	fault  func(errorfs.Op) error
}

// run runs test in virtual time.
func run(t *testing.T, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, files: vfs.NewCrashableMem()}
		r.files.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: 60, TotalBytes: 100})
		r.disk = disktest.On(t, errorfs.Wrap(r.files, errorfs.InjectorFunc(r.inject)))
		journal, err := raftlog.StartJournal(r.disk, r.disk.Batch(), nil, testSegmentBytes)
		disktest.Check(t, err)
		r.Committer = NewCommitter(New(r.disk), journal, r.postEvent)
		t.Cleanup(r.engine.Close)
		test(t, r)
	})
}

func (r *rig) postEvent(event func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, event)
}

func (r *rig) inject(op errorfs.Op) error {
	r.mu.Lock()
	fault := r.fault
	r.mu.Unlock()
	if fault == nil {
		return nil
	}
	return fault(op)
}

func (r *rig) setFault(fault func(errorfs.Op) error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fault = fault
}

// hold makes the operations that match wait until release is called.
func (r *rig) hold(matches func(errorfs.Op) bool) (release func()) {
	gate := make(chan struct{})
	r.setFault(func(op errorfs.Op) error {
		if matches(op) {
			<-gate
		}
		return nil
	})
	release = sync.OnceFunc(func() { close(gate) })
	r.t.Cleanup(release)
	return release
}

func isSync(op errorfs.Op) bool {
	return op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData
}

func journalSyncs(op errorfs.Op) bool {
	return isSync(op) && strings.Contains(op.Path, disk.JournalDir)
}

func pebbleSyncs(op errorfs.Op) bool { return isSync(op) && !journalSyncs(op) }

func tableReads(op errorfs.Op) bool { return op.Kind == errorfs.OpFileReadAt }

// settle runs rounds until the engine has nothing more to say.
func (r *rig) settle() {
	for {
		r.EndRound()
		synctest.Wait()
		r.mu.Lock()
		events := r.events
		r.events = nil
		r.mu.Unlock()
		if len(events) == 0 {
			return
		}
		for _, event := range events {
			event()
		}
	}
}

// afterPowerCut returns a copy of the disk with only what has been synced.
func (r *rig) afterPowerCut() *disk.Disk {
	return disktest.On(r.t, r.files.CrashClone(vfs.CrashCloneCfg{RNG: rand.New(rand.NewPCG(1, 1))}))
}

func has(t *testing.T, d *disk.Disk, key string) bool {
	t.Helper()
	_, found, err := disk.Get(d.Reader(), []byte(key))
	disktest.Check(t, err)
	return found
}
