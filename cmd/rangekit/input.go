package main

import (
	"cmp"
	"context"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"
	"os"
	"slices"
	"strings"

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

// readJSON calls visit with each JSON value in a file, or for "-" in stdin. An array
// stands for its elements. It holds one value at a time, and refuses fields that T lacks.
func readJSON[T any](ctx context.Context, e env, name string, visit func(T) error) error {
	return e.withInput(ctx, name, func(r io.Reader) error {
		if name == "-" {
			name = "stdin"
		}
		return decodeJSON(r, name, visit)
	})
}

func decodeJSON[T any](r io.Reader, name string, visit func(T) error) error {
	text := transform.NewReader(r, unicode.BOMOverride(textencoding.UTF8Validator))
	decoder := jsontext.NewDecoder(text, jsontext.AllowInvalidUTF8(true)) // jsonBytes says what to do about a lone surrogate.
	// The forms are those that encoding/json writes. A field that is unknown or given twice is refused.
	options := json.JoinOptions(jsonv1.DefaultOptionsV1(), jsonv1.ReportErrorsWithLegacySemantics(false),
		json.RejectUnknownMembers(true), jsontext.AllowDuplicateNames(false))
	for n := 1; ; n++ {
		var v T
		err := skipBrackets(decoder)
		if err == nil {
			err = json.UnmarshalDecode(decoder, &v, options)
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return errorf("reading JSON value %d of %s: %w", n, name, plainly(err))
		}
		if err := visit(v); err != nil {
			return err
		}
	}
}

// skipBrackets reads past the starts and ends of arrays that are within no other value.
func skipBrackets(decoder *jsontext.Decoder) error {
	for {
		kind := decoder.PeekKind()
		if kind != jsontext.KindEndArray && (kind != jsontext.KindBeginArray || decoder.StackDepth() > 0) {
			return nil
		}
		if _, err := decoder.ReadToken(); err != nil {
			return err
		}
	}
}

// plainly words an error of the decoder, whose own text names Go's packages and types.
func plainly(err error) error {
	var syntax *jsontext.SyntacticError
	var meaning *json.SemanticError
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the input is cut short")
	case errors.As(err, &syntax):
		return errorf("%w, after %s", syntax.Err, count(int(syntax.ByteOffset), "byte"))
	case !errors.As(err, &meaning):
		return errors.UnwrapAll(err) // It is that of the input.
	case errors.Is(err, json.ErrUnknownName):
		return errorf("unknown field %q", meaning.JSONPointer.LastToken())
	case meaning.Err != nil:
		return meaning.Err
	}
	kinds := map[jsontext.Kind]string{jsontext.KindBeginObject: "object", jsontext.KindBeginArray: "array"}
	path := "." + strings.Join(slices.Collect(meaning.JSONPointer.Tokens()), ".")
	return errorf("an unexpected %s at %q", cmp.Or(kinds[meaning.JSONKind], meaning.JSONKind.String()), path)
}
