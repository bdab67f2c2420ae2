package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/rangekit/rangekit/internal/diagnosis"
)

// latch keeps the first error of its writer, so that output which cannot be
// written fails the command at its end, and does not stop its work half-way.
type latch struct {
	w   io.Writer
	err error
}

func (l *latch) Write(p []byte) (n int, _ error) {
	if l.err == nil {
		n, l.err = l.w.Write(p)
	}
	return n, l.err
}

// printf writes to stdout, which is a latch.
func (e env) printf(format string, args ...any) { _, _ = fmt.Fprintf(e.stdout, format, args...) }

// warnf writes a message to stderr.
func (e env) warnf(format string, args ...any) {
	lines := strings.Split(strings.ReplaceAll(fmt.Sprintf(format, args...), "\t", "  "), "\n")
	_, _ = fmt.Fprintf(e.stderr, "rangekit: %s\n", strings.Join(each(lines, harmless), "\n"))
}

// printJSON writes v on one line.
func (e env) printJSON(v any) { _ = writeJSON(e.stdout, v) } // As in printf.

// writeJSON writes v on one line, which is safe on a terminal whatever its strings hold.
func writeJSON(w io.Writer, v any) error {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return err
	}
	_, err := w.Write(escapeHidden(line.Bytes()))
	return err
}

// escapeHidden puts JSON's escapes in place of the hidden characters in encoded JSON.
func escapeHidden(encoded []byte) []byte {
	var escaped []byte
	for {
		i := bytes.IndexFunc(encoded, hidden)
		if i < 0 {
			return append(escaped, encoded...)
		}
		r, width := utf8.DecodeRune(encoded[i:])
		escaped = append(escaped, encoded[:i]...)
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
		encoded = encoded[i+width:]
	}
}

// hidden reports whether a terminal might act on r, or show nothing for it, and JSON
// need not escape it. The two joiners are left alone, being part of emoji and of words.
func hidden(r rune) bool {
	const nonJoiner, joiner = '\u200c', '\u200d'
	return r > '~' && !strconv.IsGraphic(r) && r != nonJoiner && r != joiner
}

// table prints rows, whose cells are separated by tabs, in aligned columns.
func (e env) table(rows []string) { e.printf("%s\n", strings.Join(align(rows), "\n")) }

// align puts spaces in place of the tabs in rows, so that their cells form columns.
func align(rows []string) []string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = io.WriteString(w, strings.Join(rows, "\n"))
	_ = w.Flush() // A Builder does not fail.
	return strings.Split(text.String(), "\n")
}

// row joins cells for table.
func row(cells ...any) string {
	return strings.Join(each(cells, func(cell any) string { return harmless(fmt.Sprint(cell)) }), "\t")
}

// harmless escapes whatever in text a terminal would act on.
func harmless(text string) string {
	var b strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// each maps a slice. The result is never nil, so in JSON it is never null.
func each[T, U any](in []T, f func(T) U) []U {
	out := make([]U, len(in))
	for i, v := range in {
		out[i] = f(v)
	}
	return out
}

// list gives the form: s1 s2 s3.
func list[T fmt.Stringer](items []T) string { return strings.Join(each(items, T.String), " ") }

// count gives the forms "1 key" and "1,000 keys".
func count(n int, noun string) string { return diagnosis.Count(n, noun) }

// bytesText gives the forms "0 B" and "1.5 MiB".
func bytesText(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// first returns at most n items.
func first[T any](items []T, n int) []T { return items[:min(len(items), n)] }
