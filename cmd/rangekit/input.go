package main

import (
	"context"
	"encoding/json"
	"io"
	"os"

	"github.com/cockroachdb/errors"
	textencoding "golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// input returns stdin, as a reader that ctx interrupts. Call it once.
func (e env) input(ctx context.Context) io.Reader {
	r, w := io.Pipe()
	stop := context.AfterFunc(ctx, func() { w.CloseWithError(context.Cause(ctx)) })
	go func() {
		defer stop()
		_, err := io.Copy(w, e.stdin)
		w.CloseWithError(err)
	}()
	return r
}

// withInput passes read a file, or for "-" stdin, as a reader that ctx interrupts.
func (e env) withInput(ctx context.Context, name string, read func(io.Reader) error) error {
	if name == "-" {
		return read(e.input(ctx))
	}
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	closeFile := func() { _ = f.Close() } // It was only read.
	defer closeFile()
	defer context.AfterFunc(ctx, closeFile)()
	err = read(f)
	if errors.Is(err, os.ErrClosed) {
		return context.Cause(ctx)
	}
	return err
}

// readJSON calls visit with each JSON value in a file, or for "-" in stdin. It
// refuses fields that T lacks.
func readJSON[T any](ctx context.Context, e env, name string, visit func(T) error) error {
	return e.withInput(ctx, name, func(r io.Reader) error {
		if name == "-" {
			name = "stdin"
		}
		return decodeJSON(r, name, visit)
	})
}

func decodeJSON[T any](r io.Reader, name string, visit func(T) error) error {
	decoder := json.NewDecoder(transform.NewReader(r, unicode.BOMOverride(textencoding.UTF8Validator)))
	decoder.DisallowUnknownFields()
	for n := 1; ; n++ {
		var v T
		err := decoder.Decode(&v)
		if errors.Is(err, io.EOF) {
			return nil
		}
		var wrong *json.UnmarshalTypeError
		if errors.As(err, &wrong) {
			err = errorf("an unexpected %s at %q", wrong.Value, "."+wrong.Field) // Its own text names Go's types.
		}
		if err != nil {
			return errors.Wrapf(err, "reading JSON value %d of %s", n, name)
		} else if err := visit(v); err != nil {
			return err
		}
	}
}
