package main

import (
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// table prints rows, whose cells are separated by tabs, in aligned columns.
func (e env) table(rows []string) {
	w := tabwriter.NewWriter(e.stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(w, strings.Join(rows, "\n"))
	_ = w.Flush() // As in printf.
}

// progress shows long work on stderr: as a bar on a terminal, and elsewhere as a
// line for each quarter. Call update from one goroutine at a time, and then end.
func (e env) progress(what string) (update func(done, total int), end func()) {
	if f, ok := e.stderr.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		bar := progressbar.NewOptions(1, progressbar.OptionSetWriter(f), progressbar.OptionSetDescription(what),
			progressbar.OptionShowCount(), progressbar.OptionClearOnFinish())
		return func(done, total int) {
			if total != bar.GetMax() {
				bar.ChangeMax(total)
			}
			_ = bar.Set(done)
		}, func() { _ = bar.Clear() }
	}
	shown := 0
	return func(done, total int) {
		if quarter := 4 * done / max(total, 1); quarter != shown {
			shown = quarter
			_, _ = fmt.Fprintf(e.stderr, "%s %d/%d\n", what, done, total)
		}
	}, func() {}
}

// count gives the forms "1 key" and "1,000 keys".
func count(n int, noun string) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(n, noun, "")
}
