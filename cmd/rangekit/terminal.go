package main

import (
	"bufio"
	"os"
	"strings"

	"golang.org/x/term"
)

// terminal is the one that stdout is, for a verb that takes over its screen.
type terminal struct{ in, out *os.File }

// The control sequences of xterm, which other terminals follow.
const (
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l" // The alternate screen, with no cursor and no wrapping.
	leaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	cursorHome  = "\x1b[H"
	clearLine   = "\x1b[2K"
)

// open takes over the screen until restore is called. It calls quit when q or Ctrl-C is
// typed. The goroutine that waits for that ends with the process, if not before.
func (t *terminal) open(quit func()) (restore func(), err error) {
	restoreInput := func() {}
	if in := int(t.in.Fd()); term.IsTerminal(in) {
		state, err := term.MakeRaw(in)
		if err != nil {
			return nil, err
		}
		restoreInput = func() { _ = term.Restore(in, state) } // It fails only if the terminal has gone.
		go func() {
			t.awaitQuit()
			quit()
		}()
	}
	t.write(enterScreen)
	return func() {
		t.write(leaveScreen)
		restoreInput()
	}, nil
}

func (t *terminal) awaitQuit() {
	const ctrlC, ctrlD = "\x03", "\x04"
	keys := bufio.NewReader(t.in)
	for {
		key, err := keys.ReadByte()
		if err != nil || strings.IndexByte("qQ"+ctrlC+ctrlD, key) >= 0 {
			return
		}
	}
}

// size returns the screen's columns and lines. A terminal that gives none, as on a serial line, has 80 and 24.
func (t *terminal) size() (width, height int) {
	width, height, err := term.GetSize(int(t.out.Fd()))
	if err != nil || width == 0 || height == 0 {
		return 80, 24
	}
	return width, height
}

// draw replaces the screen's lines.
func (t *terminal) draw(lines []string, height int) {
	screen := make([]string, height)
	copy(screen, lines)
	t.write(cursorHome + clearLine + strings.Join(screen, "\r\n"+clearLine))
}

func (t *terminal) write(text string) { _, _ = t.out.WriteString(text) } // It fails only if the terminal has gone.
