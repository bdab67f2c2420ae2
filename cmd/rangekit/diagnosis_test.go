package main

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/spf13/cobra"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
)

// risk is what every mention of recover must say.
const risk = "acknowledged writes may be lost"

func TestHelpThatNamesRecoverSaysWhatItRisks(t *testing.T) {
	mentions := 0
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		var help strings.Builder
		cmd.SetOut(&help)
		must(t, cmd.Help())
		if strings.Contains(help.String(), "recover") {
			mentions++
			if !strings.Contains(help.String(), risk) {
				t.Errorf("the help of %s does not say %q", cmd.CommandPath(), risk)
			}
		}
		for _, sub := range cmd.Commands() {
			check(sub)
		}
	}
	check(rootCommand(env{}))
	if mentions < 2 {
		t.Errorf("%d pages of help name recover", mentions)
	}
}

func TestAdviceSaysEachThingOnce(t *testing.T) {
	got := withoutRepeats([]string{"Start s1. Then wait.", "Start s2. Then wait.", "Start s1."})
	if want := []string{"Start s1. Then wait.", "Start s2."}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// haltingMachine halts at a write of the value "halt".
type haltingMachine struct{ kv.Machine }

func (m haltingMachine) Apply(rw rangekit.ReadWriter, cmd []byte) ([]byte, error) {
	if bytes.Contains(cmd, []byte("halt")) {
		return nil, rangekit.ErrHalt
	}
	return m.Machine.Apply(rw, cmd)
}

func TestHaltedReplicaIsNoReasonToRecover(t *testing.T) {
	sh, _ := newShell(t).cluster(1, "--manual")
	o := rangekit.Options{Dirs: []string{t.TempDir()}, Join: []string{sh.addr}, Machine: haltingMachine{}, MachineName: kvName, Manual: true}
	n, err := rangekit.Open(t.Context(), o)
	must(t, err)
	defer func() { must(t, n.Close()) }()
	sh.ok("policy set --voters 1")
	sh.ok("split m")
	sh.ok("relocate pear --voters 1,2")
	<-sh.spawn("put", "pear", "halt", "--timeout", "10s").ended // It may be acknowledged before s2 halts, or never.

	sh.eventually("ranges --problems --timeout 2s", "^RANGE.*\nr2 .*unavailable.*s2: .*\n$")
	ranges := sh.eventually("ranges --timeout 2s", "unavailable.*s2: ")
	ranges.exits(exitFailed, "1 of 2 ranges cannot serve", "r2: No quorum.*s2 has halted", "restart the node of s2")
	get := sh.spawn("get", "pear", "--timeout", "4s") // That includes the dial.
	get.exits(exitFailed, `"rangekit ranges"`)
	if said := ranges.stderr.String() + get.stderr.String(); strings.Contains(said, "recover") {
		t.Errorf("with every node live, it said:\n%s", said)
	}
}

func TestStoresThatAreDownDrainedAndRetired(t *testing.T) {
	sh, nodes := newShell(t).cluster(4, "--manual")
	sh.ok("split g n t")
	sh.ok("relocate n --voters 4")
	sh.ok("relocate t --voters 4")
	sh.ok("relocate g --voters 1,2,3")
	sh.fails("retire s3", "not empty", "drain it first")

	// The others learn of s4's ranges in the background. If it is killed too soon, it gets another run.
	restart := func() { nodes[3] = sh.start(nodes[3].dir, "--manual --listen "+nodes[3].Addr) }
	silent := regexp.MustCompile(`\nr3 +"n" +"t" +- +s4 +unavailable.*\nr4 +"t" +max +- +s4 +unavailable`)
	for run := 1; ; run++ {
		sh.eventually("stores", `s4 .* v0 +2 +2 .* live\n`)
		nodes[3].signal(syscall.SIGKILL).exits(-1)
		sh.eventually("stores", `s4 .* \(\d\) +\(0 B\) +\(.*\) +down\n`).exits(0, "in parentheses are the last heard", "s4: Bring s4 back")
		ranges := sh.eventually("ranges --timeout 2s", "^RANGE")
		if silent.MatchString(ranges.stdout.String()) || run == 4 {
			ranges.exits(exitFailed, silent.String(), "2 of 4 ranges cannot serve\n", "r3 and r4: No replica answers", "rangekit recover.*"+risk)
			break
		}
		restart()
	}
	sh.ok("stores --json", `"store":4,.*"state":"down","ranges":2,"last_heard":true`)
	sh.eventually("ranges --json --timeout 2s", `"range":4,"start":"t".*"state":"unavailable","silent":true`).exits(exitFailed)

	restart()
	nodes[2].signal(syscall.SIGKILL).exits(-1)
	sh.eventually("stores", `s3 .* down\ns4 .* live\n`)
	sh.fails("check --prefix g", "0 consistent, 0 inconsistent, 1 not checked")
	sh.ok("drain S3", `s3 is empty.*If it is gone for good, run "rangekit retire s3"`)
	sh.ok("stores", `s3 .* v0 +0 +- +- +- +drained, not running\n`)
	if top := sh.ok("top", "drained, not running"); strings.Contains(top, "not live") {
		t.Errorf("a drained store counts as a failure:\n%s", top)
	}
	sh.spawn("retire", " 3 ", "--json").exits(0, `^{"store":3,"retired":true}\n$`)
	sh.eventually("stores", `^STORE.*\ns1 .*\ns2 .*\ns4 .*\n$`)
}

func TestLongBoundsAreToldApart(t *testing.T) {
	sh, _ := newShell(t).cluster(1, "--manual")
	shared := strings.Repeat("é", 100)
	const told = `"é+"…"é+/a" +"é+"…"é+/b"`
	sh.ok("split "+shared+"/a "+shared+"/b", told)
	sh.ok("ranges", told)
	sh.ok("history "+shared+"/a", told)
}
