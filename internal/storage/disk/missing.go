package disk

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/cockroachdb/errors"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/atomicfs"

	"github.com/rangekit/rangekit/internal/errs"
)

// Pebble takes a directory without a manifest marker for a new one, and deletes its
// tables. It takes the logs that it finds for all that there were. And opening it
// for writing flushes and deletes files, after which a missing one is of no use even
// if it is found. So a store is searched for missing files before anything changes.

const missingRemedy = "If it was only moved, put it back, but never take it from an older copy of the store. " +
	"Otherwise empty the directory, so that it joins as a new store, and drain the old one"

// Missing returns the error for a store that lacks these files, which are named
// from its directory.
func Missing(names ...string) error {
	const most = 8
	what := strings.Join(names[:min(len(names), most)], ", ")
	if len(names) > most {
		what += fmt.Sprintf(" and %d more", len(names)-most)
	}
	return errs.Errorf("the store is missing %s, and was left as it is. %s", what, missingRemedy)
}

// missingMarker is Missing for an empty file. If standIn is not "", a new file of
// that name does as well.
func missingMarker(prefix, standIn string) error {
	if standIn == "" {
		return Missing(prefix + "*")
	}
	return errs.Errorf("the store is missing %s*, and was left as it is. If nothing else is lost, an empty file named %s stands in for it. %s",
		prefix, standIn, missingRemedy)
}

// checkFiles returns an error if a store that has run lacks a file that it needs.
// The caller holds the directory's lock. It changes nothing.
func (d *Disk) checkFiles(o Options, names listing) error {
	manifest, err := currentManifest(o.FS, o.Dir, names)
	if err != nil {
		return err
	}
	if !names.hasPrefix(versionMarker) {
		return missingMarker(versionMarker, versionStandIn())
	}
	return rehearse(o, d.lock, names, manifest)
}

// currentManifest returns the number of the manifest that Pebble's marker names.
func currentManifest(files vfs.FS, dir string, names listing) (uint64, error) {
	name, err := atomicfs.ReadMarker(files, dir, "manifest")
	switch {
	case err != nil:
		return 0, err
	case name == "":
		return 0, missingMarker(manifestMarker, names.manifestStandIn())
	case !names.has(name):
		return 0, Missing(name)
	}
	n, err := strconv.ParseUint(strings.TrimPrefix(name, "MANIFEST-"), 10, 64)
	return n, errors.Wrap(err, "the manifest marker names no manifest")
}
