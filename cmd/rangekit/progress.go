package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"

	"github.com/rangekit/rangekit"
)

// progress shows long work on stderr: as a bar on a terminal, and elsewhere as a
// line for each quarter. Call update from one goroutine at a time, and then end.
func (e env) progress(what string) (update func(done, total int), end func()) {
	if e.stderrTerminal {
		bar := progressbar.NewOptions(1, progressbar.OptionSetWriter(e.stderr), progressbar.OptionSetDescription(what),
			progressbar.OptionShowCount(), progressbar.OptionClearOnFinish())
		return func(done, total int) {
			if total > 0 && total != bar.GetMax() {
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

// watch shows work that does not report its own progress: on a terminal, it keeps
// a spinner going beside what describe says, until end.
func (e env) watch(ctx context.Context, describe func(context.Context) string) (end func()) {
	if !e.stderrTerminal {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx)) // A rollback is work too.
	var watcher sync.WaitGroup
	watcher.Go(func() {
		bar := progressbar.NewOptions(-1, progressbar.OptionSetWriter(e.stderr), progressbar.OptionSetSpinnerChangeInterval(0))
		defer func() { _ = bar.Clear() }()
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(250 * time.Millisecond):
				bar.Describe(harmless(describe(ctx)))
			}
		}
	})
	return func() {
		cancel()
		watcher.Wait()
	}
}

// meter shows how many bytes an export or an import has done: on a terminal beside a spinner,
// and elsewhere in a line every few seconds.
type meter struct {
	env
	done  string // What is being done to them, as "exported".
	bytes atomic.Int64
	shown time.Time
	stop  func()
}

func (e env) meter(ctx context.Context, done string) *meter {
	m := &meter{env: e, done: done, shown: time.Now()}
	m.stop = e.watch(ctx, func(context.Context) string { return m.String() })
	return m
}

func (m *meter) String() string { return m.done + " " + humanize.IBytes(uint64(m.bytes.Load())) }

func (m *meter) options() rangekit.BulkOptions {
	const lineEvery = 2 * time.Second
	return rangekit.BulkOptions{Progress: func(bytes int64) {
		m.bytes.Store(bytes)
		if !m.stderrTerminal && time.Since(m.shown) >= lineEvery {
			m.shown = time.Now()
			_, _ = fmt.Fprintf(m.stderr, "%v so far\n", m)
		}
	}}
}

// end gives the total, if the work has succeeded. It returns err.
func (m *meter) end(err error) error {
	m.stop()
	if err == nil {
		_, _ = fmt.Fprintln(m.stderr, m)
	}
	return err
}
