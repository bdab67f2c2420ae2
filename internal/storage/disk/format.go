package disk

import (
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/cockroachdb/errors"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/rangekit/rangekit/internal/errs"
)

// Format is the version of all that a store holds.
const Format = 3

// The marker is read before Pebble is, so that a directory that is not ours to
// open is left exactly as it was.
const (
	marker     = "RANGEKIT"
	markerTemp = marker + ".tmp"
	markerText = "rangekit store format %d\n"
)

var errNoFormat = errors.New("the directory is foreign: its " + marker + " file names no store format")

// IsStore reports whether dir is a store that this version can open, or else is
// missing or empty. Anything else is an error. It changes nothing.
func IsStore(files vfs.FS, dir string) (bool, error) {
	names, err := files.List(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	if slices.Contains(names, marker) {
		_, err := readMarker(files, dir)
		if errors.Is(err, errNoFormat) && listing(names).looksLikeStore() {
			return true, errs.Errorf("the store's %s file is damaged, and the store was left as it is", marker)
		}
		return true, err
	}
	if listing(names).looksLikeStore() {
		return false, Missing(marker)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == "lost+found" || name == markerTemp })
	if len(names) > 0 {
		err := errs.Errorf("the directory is foreign: it is not empty (it has %q) and is not a rangekit store", slices.Min(names))
		return false, errs.Mark(err, errNotOurs)
	}
	return false, nil
}

// claim checks that dir is a store. With create, it makes one of an empty directory.
func claim(files vfs.FS, dir string, create bool) error {
	isStore, err := IsStore(files, dir)
	switch {
	case isStore || err != nil:
		return err
	case !create:
		return errors.New("the directory is missing or empty, not a rangekit store")
	default:
		return writeMarker(files, dir)
	}
}

func readMarker(files vfs.FS, dir string) (format int, err error) {
	f, err := files.Open(files.PathJoin(dir, marker))
	if err != nil {
		return 0, err
	}
	text, err := io.ReadAll(io.LimitReader(f, 64))
	err = errs.Join(err, f.Close())
	if err != nil {
		return 0, err
	}
	_, err = fmt.Sscanf(string(text), markerText, &format)
	if err != nil || format < 1 {
		return 0, errs.Mark(errNoFormat, errNotOurs)
	}
	if format > Format {
		err := errors.Newf("the store has the newer format %d, and this version reads up to format %d: upgrade rangekit", format, Format)
		return 0, errs.Mark(err, errNotOurs)
	}
	return format, nil
}

// upgrade brings a store to Format. The caller holds the directory's lock. Each format
// only adds to the one before, so only the marker changes. The new marker keeps out
// older versions, which would not read what this one adds.
func upgrade(files vfs.FS, dir string) error {
	if format, err := readMarker(files, dir); err != nil || format == Format {
		return err
	}
	return writeMarker(files, dir)
}

func writeMarker(files vfs.FS, dir string) error {
	// A new directory lasts only once its parent is synced.
	dirs := []string{dir}
	for at := dir; files.PathDir(at) != at; at = files.PathDir(at) {
		if _, err := files.Stat(at); err == nil {
			break
		}
		dirs = append(dirs, files.PathDir(at))
	}
	if err := files.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	temp := files.PathJoin(dir, markerTemp)
	f, err := files.Create(temp, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(f, markerText, Format)
	err = errs.Join(err, f.Sync(), f.Close())
	if err != nil {
		return err
	}
	if err := files.Rename(temp, files.PathJoin(dir, marker)); err != nil {
		return err
	}
	return SyncDirs(files, dirs...)
}

// SyncDirs makes the names in these directories durable.
func SyncDirs(files vfs.FS, dirs ...string) error {
	for _, name := range dirs {
		d, err := files.OpenDir(name)
		if err != nil {
			return err
		}
		if err := errs.Join(d.Sync(), d.Close()); err != nil {
			return err
		}
	}
	return nil
}
