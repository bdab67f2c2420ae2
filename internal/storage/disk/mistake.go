package disk

import (
	"io/fs"
	"syscall"

	"github.com/cockroachdb/errors"

	"github.com/rangekit/rangekit/internal/errs"
)

// errNotOurs is the class of a directory that is locked, foreign or of a newer format.
var errNotOurs = errors.New("the directory is not this process's to open")

// IsMistake reports whether an error of Open or IsStore comes from how the process was
// started, and not from a fault of the disk. Replacing the store would not mend that.
func IsMistake(err error) bool {
	return errors.IsAny(err, errNotOurs, fs.ErrPermission, syscall.ENOTDIR, syscall.EMFILE, syscall.ENFILE)
}

// lockError explains why a directory could not be locked.
func lockError(err error) error {
	if _, noFile := errs.As[*fs.PathError](err); noFile {
		return errors.Wrap(err, "creating the directory's lock")
	}
	return errs.Mark(errors.Wrap(err, "the directory is locked, so another node may be using it"), errNotOurs)
}
