package main

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cockroachdb/errors"
)

// The permissions of a file that is for its owner alone, and of one that anybody may read.
const (
	private fs.FileMode = 0o600
	public  fs.FileMode = 0o644
)

// replace makes a file, all or nothing, in place of any that has the name.
func replace(name string, mode fs.FileMode, write func(io.Writer) error) error {
	return install(name, mode, write, os.Rename)
}

// create makes a file, all or nothing. It fails with fs.ErrExist if the name is taken.
func create(name string, mode fs.FileMode, write func(io.Writer) error) error {
	return install(name, mode, write, os.Link)
}

// install writes a temporary file beside name, and has publish give it the name once it is durable.
func install(name string, mode fs.FileMode, write func(io.Writer) error, publish func(temporary, name string) error) error {
	dir := filepath.Dir(name)
	f, err := os.CreateTemp(dir, "."+filepath.Base(name)+".partial-")
	if err != nil {
		return errorf("cannot write %q: %w", name, errors.UnwrapOnce(err))
	}
	defer func() { _ = os.Remove(f.Name()) }() // After a rename there is none.
	err = write(f)
	if err == nil && mode != private { // A temporary file is private already.
		err = f.Chmod(mode)
	}
	if err == nil {
		err = f.Sync()
	}
	if err := join(err, f.Close()); err != nil {
		return err
	}
	if err := publish(f.Name(), name); err != nil {
		return errorf("cannot write %q: %w", name, errors.UnwrapOnce(err))
	}
	parent, err := os.Open(dir)
	if err != nil {
		return err
	}
	return join(parent.Sync(), parent.Close())
}
