package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// screen collects output, and calls interrupt once it has shown a text.
type screen struct {
	text      strings.Builder
	at        string
	interrupt func()
}

func (s *screen) Write(p []byte) (int, error) {
	if s.at != "" && bytes.Contains(p, []byte(s.at)) {
		s.interrupt()
	}
	return s.text.Write(p)
}

// trial is a command line, and what it should do.
type trial struct {
	args        []string
	machine     rangekit.StateMachine // By default the real one.
	interruptAt string
	code        int
	output      []string // Regular expressions.
}

// run also checks that no temporary file is left.
func (c trial) run(t *testing.T) {
	t.Helper()
	tmp := t.TempDir()
	t.Setenv("TMPDIR", tmp)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	out := &screen{at: c.interruptAt, interrupt: cancel}
	if c.machine == nil {
		c.machine = kv.Machine{}
	}
	if code := run(ctx, env{stdout: out, stderr: out, machine: c.machine}, c.args); code != c.code {
		t.Errorf("exit code %d, want %d", code, c.code)
	}
	for _, want := range c.output {
		if !regexp.MustCompile(want).MatchString(out.text.String()) {
			t.Errorf("the output does not match %s", want)
		}
	}
	if left, err := os.ReadDir(tmp); len(left) > 0 || err != nil {
		t.Errorf("left behind: %v, %v", left, err)
	}
	if t.Failed() {
		t.Logf("%q printed:\n%s", c.args, &out.text)
	}
}

// files returns a directory with n files of one byte, named from 0.
func files(t *testing.T, n int) string {
	dir := t.TempDir()
	for i := range n {
		must(t, os.WriteFile(filepath.Join(dir, fmt.Sprint(i)), []byte("x"), 0o600))
	}
	return dir
}

func TestDemo(t *testing.T) {
	trial{args: []string{"demo"}, output: []string{
		`Loaded 10,000 keys`, `Split into 64 ranges \(`, `scattering 64/64`,
		`Before:\n.*\n(  s[123] +\S+ +64 .*\n){3}(  s[45] +\S+ +0 +0 .*\n){2}`,
		`After:\n.*\n(  s\d +\S+ +3[89] +1[23] .*\n){5}`,
		`Read back [\d,]+ keys, and none was lost`,
	}}.run(t)
}

func TestDemoSplitsAsFarAsKeysAllow(t *testing.T) {
	for n, want := range map[int]string{
		0: `1 range, as there are too few keys for 64`, 63: `63 ranges, as there are too few`, 64: `64 ranges \(`,
	} {
		trial{args: []string{"demo", "--load", files(t, n)}, output: []string{"Split into " + want, "Scattered " + want[:7]}}.run(t)
	}
}

func TestDemoLoadsRegularFiles(t *testing.T) {
	dir := files(t, 1)
	must(t, os.Mkdir(filepath.Join(dir, "sub"), 0o700))
	must(t, os.WriteFile(filepath.Join(dir, "sub", "empty"), nil, 0o600))
	must(t, os.Symlink(dir, filepath.Join(dir, "loop")))
	huge := filepath.Join(dir, "sub", "huge\x1b[2J")
	must(t, os.WriteFile(huge, nil, 0o600))
	must(t, os.Truncate(huge, kv.MaxValueBytes+1))
	trial{args: []string{"demo", "--load", filepath.Join(dir, "loop")}, output: []string{
		`not loading "sub/huge\\x1b\[2J": it is larger than a value may be \(32 MiB\)`,
		`Loaded 2 keys with 1 B of values, skipping 1 non-regular file, leaving out 1 file too large or unreadable`,
	}}.run(t)
}

func TestDemoDoesNotLoadItsOwnStores(t *testing.T) {
	parent := filepath.Dir(files(t, 2)) // Of every t.TempDir.
	trial{args: []string{"demo", "--load", parent}, output: []string{`Loaded 2 keys`}}.run(t)
}

// faulty applies fault in place of each write to a key with the suffix.
type faulty struct {
	kv.Machine
	suffix string
	fault  func(rw rangekit.ReadWriter, key []byte) error
}

func (m faulty) Apply(rw rangekit.ReadWriter, cmd []byte) ([]byte, error) {
	if key := rw.Span().Start; bytes.HasSuffix(key, []byte(m.suffix)) {
		return nil, m.fault(rw, key)
	}
	return m.Machine.Apply(rw, cmd)
}

func TestDemoFailsOnABadWrite(t *testing.T) {
	lose := func(rangekit.ReadWriter, []byte) error { return nil }
	change := func(rw rangekit.ReadWriter, key []byte) error { return rw.Set(key, []byte("y")) }
	fail := func(rangekit.ReadWriter, []byte) error { return errors.New("refused") }
	dir := files(t, 3)
	must(t, os.WriteFile(filepath.Join(dir, "empty"), nil, 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "full"), []byte("x"), 0o600))
	for want, m := range map[string]faulty{
		`reading back: lost or changed 1 acknowledged write, including "empty"`:     {suffix: "empty", fault: lose},
		`reading back: lost or changed 1 acknowledged write, including "full"`:      {suffix: "full", fault: change},
		`reading back: lost or changed 1 acknowledged write, including ".*write/8"`: {suffix: "write/8", fault: lose},
		`loading: the write of "full" failed: refused`:                              {suffix: "full", fault: fail},
		`scattering: the write of ".*write/8" failed: refused`:                      {suffix: "write/8", fault: fail},
	} {
		trial{args: []string{"demo", "--load", dir}, machine: m, code: exitFailed, output: []string{want}}.run(t)
	}
}

func TestDemoCleansUpWhenInterrupted(t *testing.T) {
	dir := files(t, demoRanges)
	for at, during := range map[string]string{"Started": "starting", "scattering 16/": "scattering"} {
		trial{args: []string{"demo", "--load", dir}, interruptAt: at, code: exitInterrupted, output: []string{"interrupted: " + during}}.run(t)
	}
}

func TestBadCommandLines(t *testing.T) {
	dir := files(t, 1)
	for want, args := range map[string][]string{
		`unknown command "dmeo"(.|\n)*demo`:           {"dmeo"},
		`unknown command "extra"`:                     {"demo", "extra"},
		`--lode: see "rangekit demo --help"`:          {"demo", "--lode"},
		`--load needs a directory: .*no such file`:    {"demo", "--load", filepath.Join(dir, "missing")},
		`--load needs a directory: .*not a directory`: {"demo", "--load", filepath.Join(dir, "0")},
		`--load needs a directory`:                    {"demo", "--load", ""},
	} {
		trial{args: args, code: exitFailed, output: []string{want}}.run(t)
	}
}
