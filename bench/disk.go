package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

func diskWorkloads() []workload {
	return []workload{{
		name: "disk-source", hosts: 3, slow: true, procs: 8, run: storeSource,
		rows: []row{
			{figure: "disk", title: "Length of a store's files with Go's source tree as values, over its size, besides the journal", unit: percent, limit: 50},
			{figure: "running", title: "The same, with preallocated space, and before a restart has flushed the memtable", unit: percent},
		},
	}}
}

func deletionWorkloads() []workload {
	return []workload{{
		name: "disk-deleted", hosts: 3, procs: 8, run: deleteEverything,
		rows: []row{
			{figure: "disk", title: "A store's disk two minutes after each key of 1 GiB is deleted, over that size, besides the journal", unit: percent, limit: 10},
			{figure: "full", title: "The same, before the deletion", unit: percent},
		},
	}}
}

// storeSource measures twice. The tree is only twice the size of a memtable, so much of
// the disk is Pebble's write-ahead logs, which do not grow with the data. A restart empties
// them, and the files' lengths leave out the space that is set aside for the next.
func storeSource(t *trial) error {
	files, size, err := goSource(t.scale(1, 50))
	if err != nil {
		return err
	}
	if err := t.preload(shape{ranges: 1, keys: len(files), valueBytes: size / len(files), contents: files}); err != nil {
		return err
	}
	rest := func(figure string, size fileSize) error {
		_ = t.pause(5 * time.Second)() // A pause cannot fail.
		awaitCalm()
		return t.recordDisk(figure, size)
	}
	if err := rest("running", allocated); err != nil {
		return err
	}
	if err := t.Close(); err != nil {
		return err
	}
	if err := t.rangekit.start(); err != nil {
		return err
	}
	return rest("disk", fs.FileInfo.Size)
}

// goSource returns every nth file under GOROOT/src, in the order of their paths, and their size.
func goSource(nth int) (files [][]byte, size int, err error) {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return nil, 0, fmt.Errorf("go env GOROOT: %w", err)
	}
	tree := os.DirFS(filepath.Join(strings.TrimSpace(string(root)), "src"))
	seen := 0
	err = fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		seen++
		if seen%nth != 0 {
			return nil
		}
		file, err := fs.ReadFile(tree, path)
		files, size = append(files, file), size+len(file)
		return err
	})
	if err == nil && size == 0 {
		err = errors.New("GOROOT has no source")
	}
	return files, size, err
}

// deleteEverything deletes key by key, and then leaves the cluster idle.
func deleteEverything(t *trial) error {
	if err := t.preloadLarge(gibibyte); err != nil {
		return err
	}
	if err := t.recordDisk("full", allocated); err != nil {
		return err
	}
	err := each(t.data.keys, 1024, func(_ *client, i int) error {
		t.data.versions[i] = 0
		return t.rangekit.delete(keyOf(i))
	})
	if err != nil {
		return err
	}
	if err := t.measure(t.pause(time.Duration(t.scale(120, 10)) * time.Second)); err != nil {
		return err
	}
	return t.recordDisk("disk", allocated)
}

// fileSize is a way to count a file's bytes.
type fileSize func(fs.FileInfo) int64

// allocated counts a file's blocks, so preallocated ones too.
func allocated(info fs.FileInfo) int64 {
	const blockBytes = 512 // The unit of Stat_t.Blocks, on any file system.
	return info.Sys().(*syscall.Stat_t).Blocks * blockBytes
}

// recordDisk records the disk of the store that has most, as a percentage of the whole dataset.
func (t *trial) recordDisk(figure string, size fileSize) error {
	for host := range t.rangekit.nodes {
		used, err := diskBesidesJournal(hostDir(host), size)
		if err != nil {
			return err
		}
		t.figures[figure] = max(t.figures[figure], 100*float64(used)/mib/t.data.mebibytes())
	}
	return nil
}

func diskBesidesJournal(dir string, size fileSize) (bytes int64, err error) {
	err = filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		switch {
		case errors.Is(err, fs.ErrNotExist) && path != dir: // The store has just deleted it.
			return nil
		case err != nil:
			return err
		case path == filepath.Join(dir, "journal"):
			return filepath.SkipDir
		}
		bytes += size(info)
		return nil
	})
	return bytes, err
}
