package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cockroachdb/errors"
	"github.com/dustin/go-humanize"

	"github.com/rangekit/rangekit/kv"
)

const (
	generatedKeys       = 10_000
	generatedValueBytes = 512
)

func (d *demo) load(ctx context.Context) (string, error) {
	p := newPool(ctx)
	var total uint64
	put := func(key string, value []byte) error {
		total += uint64(len(value))
		return p.start(len(value), func(ctx context.Context) error { return d.put(ctx, key, value) })
	}
	var err error
	var left string
	if d.source == "" {
		for i := 0; i < generatedKeys && err == nil; i++ {
			err = put(fmt.Sprintf("key/%05d", i), randomValue())
		}
	} else {
		left, err = d.loadFiles(ctx, put)
	}
	err = p.wait(err)
	return fmt.Sprintf("Loaded %s with %s of values%s", count(len(d.acked.entries), "key"), humanize.IBytes(total), left), err
}

func randomValue() []byte {
	value := make([]byte, generatedValueBytes)
	_, _ = rand.Read(value) // It never fails.
	return value
}

// resolveDir returns the absolute path, with no links, of a directory that opens.
func resolveDir(dir string) (string, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return "", err
	}
	dir, err = filepath.Abs(dir)
	if err = join(err, root.Close()); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

// loadFiles puts each regular file under d.source. It names on stderr each one that
// it cannot, and returns a clause that counts what it left out.
func (d *demo) loadFiles(ctx context.Context, put func(key string, value []byte) error) (left string, err error) {
	stores, err := resolveDir(d.dir)
	if err != nil {
		return "", err
	}
	var irregular, refused int
	err = filepath.WalkDir(d.source, func(path string, entry fs.DirEntry, err error) error {
		key, _ := filepath.Rel(d.source, path) // The one is under the other.
		var value []byte
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case path == stores:
			return fs.SkipDir
		case err != nil:
		case entry.IsDir():
			return nil
		case !entry.Type().IsRegular():
			irregular++
			return nil
		default:
			value, err = readValue(path)
		}
		if err == nil {
			return put(filepath.ToSlash(key), value)
		}
		var pathErr *fs.PathError
		if errors.As(err, &pathErr) {
			err = pathErr.Err // Its path is not quoted.
		}
		refused++
		d.warnf("not loading %q: %v", key, err)
		return nil
	})
	if irregular > 0 {
		left += ", skipping " + count(irregular, "non-regular file")
	}
	if refused > 0 {
		left += ", leaving out " + count(refused, "file") + " too large or unreadable"
	}
	return left, err
}

func readValue(path string) (value []byte, err error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { err = join(err, f.Close()) }()
	value, err = io.ReadAll(io.LimitReader(f, kv.MaxValueBytes+1))
	if len(value) > kv.MaxValueBytes {
		return nil, errorf("it is larger than a value may be (%s)", humanize.IBytes(kv.MaxValueBytes))
	}
	return value, err
}
