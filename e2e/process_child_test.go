//go:build unix

package e2e_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
)

const (
	childDirVar  = "RANGEKIT_TEST_CHILD_DIR"
	childJoinVar = "RANGEKIT_TEST_CHILD_JOIN"
	childReady   = "listening at "
)

// TestChildProcess is the node that a process runs. It ends when its input does,
// so it does not outlive a parent that dies.
func TestChildProcess(t *testing.T) {
	dir := os.Getenv(childDirVar)
	if dir == "" {
		t.Skip("it runs only as the child of another test")
	}
	n := open(t, rangekit.Options{
		Dirs: []string{dir}, Join: strings.Fields(os.Getenv(childJoinVar)), Machine: testMachine{}, Manual: true, CacheBytes: 8 << 20,
	})
	fmt.Println(childReady + n.Addr())
	_, err := io.Copy(io.Discard, os.Stdin)
	check(t, err)
}

// process is a node in a child process.
type process struct {
	t         *testing.T
	dir, addr string
	cmd       *exec.Cmd // Nil once it has been reaped.
}

type processes []*process

// startProcesses starts a cluster whose IDs follow the order of its nodes. They are
// killed and reaped when the test ends.
func startProcesses(t *testing.T, n int) (all processes) {
	for i := range n {
		p := &process{t: t, dir: t.TempDir()}
		if t.Cleanup(p.kill); i == 0 {
			check(t, rangekit.Init(p.dir))
		}
		p.start(all.addrs())
		all = append(all, p)
	}
	return all
}

// addrs returns the addresses of those that are running.
func (all processes) addrs() (addrs []string) {
	for _, p := range all {
		if p.cmd != nil {
			addrs = append(addrs, p.addr)
		}
	}
	return addrs
}

// restart starts nodes again on new ports, since the old ones may have been taken.
func (all processes) restart(nodes ...int) {
	for _, i := range nodes {
		all[i].start(all.addrs())
	}
}

func (p *process) start(join []string) {
	binary, err := os.Executable()
	check(p.t, err)
	cmd := exec.Command(binary, "-test.run=^TestChildProcess$")
	cmd.Env = append(os.Environ(), childDirVar+"="+p.dir, childJoinVar+"="+strings.Join(join, " "))
	cmd.Stderr = os.Stderr
	_, err = cmd.StdinPipe() // Wait closes it.
	check(p.t, err)
	out, err := cmd.StdoutPipe()
	check(p.t, err)
	check(p.t, cmd.Start())
	p.cmd = cmd
	defer time.AfterFunc(30*time.Second, func() { _ = cmd.Process.Kill() }).Stop() // Which ends its output.
	var said []string
	for lines := bufio.NewScanner(out); lines.Scan(); said = append(said, lines.Text()) {
		if addr, ready := strings.CutPrefix(lines.Text(), childReady); ready {
			p.addr = addr
			return
		}
	}
	p.t.Fatalf("a node did not start:\n%s", strings.Join(said, "\n"))
}

func (p *process) signal(s syscall.Signal) { check(p.t, p.cmd.Process.Signal(s)) }

// kill sends SIGKILL, which also ends a suspended process, and reaps it.
func (p *process) kill() {
	if p.cmd == nil {
		return
	}
	_ = p.cmd.Process.Kill() // If it has already ended, its status says how.
	err := p.cmd.Wait()
	if status, ok := p.cmd.ProcessState.Sys().(syscall.WaitStatus); !ok || status.Signal() != syscall.SIGKILL {
		p.t.Errorf("the node at %s ended by itself: %v", p.addr, err)
	}
	p.cmd = nil
}
