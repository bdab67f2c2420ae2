package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/rivo/uniseg"
	"golang.org/x/term"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/diagnosis"
	"github.com/rangekit/rangekit/rangedesc"
)

// window is a pseudo-terminal, with all that has been written to it.
type window struct {
	keyboard, tty *os.File
	written       capture
}

func newWindow(t *testing.T) *window {
	keyboard, tty, err := pty.Open()
	must(t, err)
	w := &window{keyboard: keyboard, tty: tty}
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		_, _ = io.Copy(&w.written, keyboard) // It ends with an error, when the other side closes.
	}()
	t.Cleanup(func() {
		must(t, tty.Close())
		<-copied
		must(t, keyboard.Close())
	})
	return w
}

// lines returns those of the last frame, which may not be whole yet.
func (w *window) lines() []string {
	frames := strings.Split(w.written.String(), cursorHome)
	return strings.Split(strings.ReplaceAll(frames[len(frames)-1], clearLine, ""), "\r\n")
}

func (w *window) shows(pattern string) func() bool {
	return func() bool { return regexp.MustCompile(pattern).MatchString(strings.Join(w.lines(), "\n")) }
}

func TestTop(t *testing.T) {
	flags, _, _ := tlsFlags(t)
	w := newWindow(t)
	sh, nodes := newShell(t).cluster(1, "--manual"+flags)
	sh.ok("policy set --voters 1" + flags)
	sh.ok("split m\x1b[2J" + flags)
	nodes[0].until(func() bool {
		sh.ok("put pear green" + flags)
		return regexp.MustCompile(`(?s)HOT RANGE.*\nr2 .*█\| "m\\x1b`).MatchString(sh.ok("top" + flags))
	})
	sh.ok("top"+flags, `^\d\d:.* Every range is healthy. 2 ranges, 1 store.\n`, `Versions: \S+ on 1 store`, "First certificate to expire: s1", `\ns1 .* \d+% +live`, `^[^\x1b]*$`)
	sh.ok("top --json"+flags, `"certificate_expires":.*"behind":\[\],"heat":{"start":.*"start":"m\\u001b\[2J","end":"","cost":\[`)

	before, err := term.GetState(int(w.tty.Fd()))
	must(t, err)
	restored := func(p *process) {
		t.Helper()
		p.exits(0)
		nodes[0].until(func() bool { return strings.HasSuffix(w.written.String(), leaveScreen) })
		after, err := term.GetState(int(w.tty.Fd()))
		if err != nil || !reflect.DeepEqual(before, after) {
			t.Errorf("the terminal's modes changed from %v to %v: %v", before, after, err)
		}
	}
	live := sh
	live.tty = w.tty
	args := strings.Fields("top --interval 100ms" + flags)
	top := live.spawn(args...)
	top.until(w.shows(`(?s)healthy.*STORE.*LAST 60 MINUTES`))
	must(t, pty.Setsize(w.keyboard, &pty.Winsize{Cols: 30, Rows: 7}))
	top.until(w.shows(`^(.{0,30}\n){6}.{0,30}$`))
	_, err = w.keyboard.WriteString("q")
	must(t, err)
	restored(top)

	must(t, pty.Setsize(w.keyboard, &pty.Winsize{Cols: 100, Rows: 30}))
	top = live.spawn(args...)
	top.until(w.shows(`healthy. 2 ranges`))
	nodes[0].signal(syscall.SIGSTOP)
	top.until(w.shows(`^OLD DATA, from \d+s ago`))
	nodes[0].signal(syscall.SIGCONT)
	top.until(w.shows(`^\d\d:`))
	restored(top.signal(syscall.SIGTERM))
}

// busySurvey has more of everything than fits a terminal.
func busySurvey() *survey {
	s := &survey{time: time.Now()}
	var status rangekit.Status
	for id := range rangedesc.StoreID(100) {
		status.Stores = append(status.Stores, rangekit.StoreInfo{ID: id + 1, Live: id != 70, Capacity: 10, Load: rangekit.Load{Cost: float64(id)}})
	}
	key := func(i int) []byte { return fmt.Appendf(nil, "%s\u202e%03d", strings.Repeat("鍵", 30), i) }
	for i := range 200 {
		r := rangekit.RangeStatus{Load: rangekit.Load{Cost: float64(i)}, Behind: map[rangedesc.StoreID]string{2: "it\x1b[2J\nlags"}}
		r.Desc = rangedesc.Descriptor{RangeID: rangedesc.RangeID(i + 1), Span: rangedesc.Span{Start: key(i), End: key(i + 1)}}
		status.Ranges = append(status.Ranges, r)
		s.history = append(s.history, rangekit.LoadSample{Time: s.time.Truncate(time.Minute), Span: r.Desc.Span, Cost: float64(i)})
	}
	s.Cluster = diagnosis.Of(status)
	return s
}

func TestFrameFitsAnyTerminal(t *testing.T) {
	f := frame{survey: busySurvey(), encoding: asText, age: time.Minute, failure: "no\x1b[2J\nanswer"}
	for _, f.width = range []int{1, 2, 15, 41, 80, 200} {
		for _, f.height = range []int{1, 2, 5, 24, 60} {
			lines := f.fitted()
			if len(lines) > f.height {
				t.Errorf("%d lines in %d", len(lines), f.height)
			}
			for _, line := range lines {
				if uniseg.StringWidth(line) > f.width || !printable(line) {
					t.Errorf("%q in %d columns", line, f.width)
				}
			}
		}
	}
	f.width, f.height = 80, 24
	const want = `(?s)^OLD DATA, from 1m0s ago.*\nPROBLEMS.*\nSTORE .*\(\d of 100\)\ns71 +\(70\) .*last heard\)\ns100 .*\nHOT RANGE.*\nr200 +199 +0 +0 +- .*\nBEHIND.*\nr1 +s2 .*\nLOAD IN.*█\|`
	if screen := strings.Join(f.fitted(), "\n"); !regexp.MustCompile(want).MatchString(screen) {
		t.Errorf("the usual terminal shows:\n%s", screen)
	}
	f.historyErr = errors.New("too old")
	if screen := strings.Join(f.whole(), "\n"); !strings.Contains(screen, "could not be read: too old") {
		t.Errorf("with no history it shows:\n%s", screen)
	}
}
