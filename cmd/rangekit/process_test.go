package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/rangekit/rangekit/rangedesc"
)

// asCommand, in the environment, makes the test binary the command itself.
const asCommand = "RANGEKIT_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	goleak.VerifyTestMain(m)
}

// capture is a process's output, which may be read while it runs.
type capture struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (c *capture) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.text.Write(p)
}

// fullDisk matches what the command says if the machine that runs the tests is short of space.
var fullDisk = regexp.MustCompile(`, disk nearly full|(?m)^rangekit: s\d+: Its disk is nearly full.*\n`)

// String leaves out fullDisk, so that no test depends on that.
func (c *capture) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return fullDisk.ReplaceAllString(c.text.String(), "")
}

// shell runs the command as real processes.
type shell struct {
	t      *testing.T
	addr   string // For RANGEKIT_ADDR.
	stdin  string
	tty    *os.File // If set, it is stdin and stdout.
	binary string   // Empty for this version.
}

// newShell has an address that does not parse, so that no test dials the default.
func newShell(t *testing.T) shell {
	t.Parallel()
	return shell{t: t, addr: "no-node"}
}

func (s shell) at(n *node) shell { s.addr = n.Addr; return s }

func (s shell) given(stdin string) shell { s.stdin = stdin; return s }

type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr capture
	ended          chan struct{}
}

func (s shell) spawn(args ...string) *process {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), 2*time.Minute)
	self, err := os.Executable()
	must(s.t, err)
	p := &process{t: s.t, cmd: exec.CommandContext(ctx, cmp.Or(s.binary, self), args...), ended: make(chan struct{})}
	p.cmd.Env = append(os.Environ(), asCommand+"=1", "RANGEKIT_ADDR="+s.addr, "GORACE=atexit_sleep_ms=0")
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = strings.NewReader(s.stdin), &p.stdout, &p.stderr
	if s.tty != nil {
		p.cmd.Stdin, p.cmd.Stdout = s.tty, s.tty
	}
	must(s.t, p.cmd.Start())
	go func() {
		defer close(p.ended)
		defer cancel()
		_ = p.cmd.Wait() // The exit code tells.
	}()
	s.t.Cleanup(func() { <-p.ended })
	return p
}

// exits waits for the process, and checks its exit code and that its stdout and
// stderr match each pattern. It returns stdout.
func (p *process) exits(code int, patterns ...string) string {
	p.t.Helper()
	<-p.ended
	output := p.stdout.String() + p.stderr.String()
	if got := p.cmd.ProcessState.ExitCode(); got != code {
		p.t.Fatalf("%q exited with %d, want %d:\n%s", p.cmd.Args[1:], got, code, output)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(output) {
			p.t.Errorf("%q printed no match for %s:\n%s", p.cmd.Args[1:], pattern, output)
		}
	}
	return p.stdout.String()
}

func (p *process) signal(s syscall.Signal) *process {
	p.t.Helper()
	must(p.t, p.cmd.Process.Signal(s))
	return p
}

// until polls for something that happens in another process, while p runs.
func (p *process) until(done func() bool) {
	p.t.Helper()
	for !done() {
		select {
		case <-p.ended:
			p.t.Fatalf("%q ended too early:\n%s%s", p.cmd.Args[1:], &p.stdout, &p.stderr)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// ok runs a line whose arguments have no spaces. It must succeed.
func (s shell) ok(line string, patterns ...string) string {
	s.t.Helper()
	return s.spawn(strings.Fields(line)...).exits(0, patterns...)
}

func (s shell) fails(line string, patterns ...string) {
	s.t.Helper()
	s.spawn(strings.Fields(line)...).exits(exitFailed, patterns...)
}

type node struct {
	*process
	dir        string
	Addr, HTTP string
	Stores     []rangedesc.StoreID
}

func (s shell) spawnNode(dir, flags string) *process {
	return s.spawn(append([]string{"start", dir, "--listen", "127.0.0.1:0", "--json", "--cache", "8MiB"}, strings.Fields(flags)...)...)
}

func (s shell) start(dir, flags string) *node {
	s.t.Helper()
	n := &node{process: s.spawnNode(dir, flags), dir: dir}
	n.until(func() bool { return strings.HasSuffix(n.stdout.String(), "\n") })
	must(s.t, json.Unmarshal([]byte(n.stdout.String()), n))
	return n
}

// cluster starts n nodes, and returns a shell that uses the first.
func (s shell) cluster(n int, flags string) (shell, []*node) {
	s.t.Helper()
	dir := s.t.TempDir()
	s.spawn("init", dir).exits(0, "rangekit start")
	nodes := []*node{s.start(dir, flags)}
	for len(nodes) < n {
		nodes = append(nodes, s.start(s.t.TempDir(), flags+" --join "+nodes[0].Addr))
	}
	return s.at(nodes[0]), nodes
}

// eventually runs a line until its stdout matches pattern, whatever its exit code. It returns that run.
func (s shell) eventually(line, pattern string) *process {
	s.t.Helper()
	deadline := time.Now().Add(90 * time.Second)
	for {
		p := s.spawn(strings.Fields(line)...)
		<-p.ended
		if regexp.MustCompile(pattern).MatchString(p.stdout.String()) {
			return p
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("%q never printed a match for %s:\n%s%s", line, pattern, &p.stdout, &p.stderr)
		}
		time.Sleep(100 * time.Millisecond)
	}
}
