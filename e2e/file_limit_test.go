//go:build unix

package e2e_test

import (
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/storage/disk"
	"github.com/rangekit/rangekit/internal/storage/keys"
	"github.com/rangekit/rangekit/rangedesc"
)

const (
	limitedDirsVar = "RANGEKIT_TEST_LIMITED_DIRS"
	fileLimit      = 256
	manyTables     = 300
)

func TestStoresWithMoreTablesThanTheProcessMayOpen(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2)
	client, all := c.nodes[0].Client, numbered(2*manyTables)
	check(t, client.Split(t.Context(), all[manyTables]))
	place(t, client, string(all[manyTables]), 2)
	c.stop(0)
	dirs := c.options[0].Dirs
	ingestEach(t, dirs[0], all[:manyTables])
	ingestEach(t, dirs[1], all[manyTables:])

	binary, err := os.Executable()
	check(t, err)
	child := exec.CommandContext(within(t, time.Minute), binary, "-test.run=^TestChildWithFewFiles$")
	child.Env = append(os.Environ(), fmt.Sprintf("%s=%s%c%s", limitedDirsVar, dirs[0], filepath.ListSeparator, dirs[1]))
	if out, err := child.CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, out)
	}
}

// ingestEach gives each key a table of its own in a stopped store, with itself as its
// value. A real store would need gigabytes to have as many.
func ingestEach(t *testing.T, dir string, all [][]byte) {
	d, err := disk.Open(disk.Options{FS: vfs.Default, Dir: dir, Logger: slog.New(slog.DiscardHandler)})
	check(t, err)
	tables := d.NewTables(disk.Flushed)
	for _, key := range all {
		check(t, tables.Next())
		check(t, tables.Set(keys.AppendData(nil, key), key))
	}
	check(t, tables.Ingest(t.Context(), keys.DataIn(rangedesc.Span{})))
	check(t, d.Close())
}

func TestChildWithFewFiles(t *testing.T) {
	dirs := filepath.SplitList(os.Getenv(limitedDirsVar))
	if len(dirs) == 0 {
		t.Skip("it runs only as the child of another test")
	}
	check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: fileLimit, Max: fileLimit}))
	events := rangekit.Events{Halt: func(e rangekit.HaltEvent) { t.Error(e.Err) }}
	n := open(t, rangekit.Options{Dirs: dirs, Machine: testMachine{}, Manual: true, Events: events})
	client := dial(t, rangekit.DialOptions{Addrs: []string{n.Addr()}})
	for _, key := range numbered(2 * manyTables) {
		wantValue(t, client, string(key), string(key))
	}
	for range fileLimit * 3 / 8 { // The host still has files of its own.
		f, err := os.Open(os.DevNull)
		check(t, err)
		t.Cleanup(func() { check(t, f.Close()) })
	}
}
