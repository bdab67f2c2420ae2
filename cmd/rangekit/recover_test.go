package main

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestRecoverAfterLosingTwoOfThree(t *testing.T) {
	sh, nodes := newShell(t).cluster(3, "--manual")
	sh.ok("relocate a --voters 3,1,2")
	sh.ok("split m")
	sh.ok("put apple red")
	sh.ok("put pear green")
	nodes[0].signal(syscall.SIGKILL).exits(-1)
	nodes[1].signal(syscall.SIGKILL).exits(-1)
	survivor := nodes[2]
	sh.at(survivor).fails("get pear --timeout 1s", "rangekit: ")
	sh.spawn("recover", survivor.dir, "--yes").exits(exitFailed, "Nothing was changed.*node is stopped")
	survivor.signal(syscall.SIGKILL).exits(-1)

	plan := sh.spawn("recover", survivor.dir, "--dry-run").exits(0, `given up for good: \[s1 s2\]`, `\["m", max\) restarts on s3: .*lost`)
	for _, answer := range []string{"", "yes\n", "give up s1\n"} {
		sh.given(answer).spawn("recover", survivor.dir).exits(exitFailed, `nothing was changed: type "give up s1 s2"`)
	}
	if got := sh.given(" Give up S1, s2\r\n").spawn("recover", survivor.dir).exits(0, "recovered s3"); got != plan {
		t.Errorf("the plan changed from\n%sto\n%s", plan, got)
	}
	sh.spawn("recover", survivor.dir).exits(0, "nothing to recover")

	survivor = sh.start(survivor.dir, "--manual")
	sh = sh.at(survivor)
	sh.ok("put fig purple")
	sh.ok("scan", "^apple\tred\nfig\tpurple\npear\tgreen\n$")
	sh.spawnNode(nodes[0].dir, "--join "+survivor.Addr).exits(exitFailed, "s1 was given up for lost", "empty its directory")
	sh.start(t.TempDir(), "--manual --join "+survivor.Addr)
	sh.ok("relocate pear --voters 3,4", `s3\* s4`)
}

func TestRecoverOnSeveralMachines(t *testing.T) {
	sh, nodes := newShell(t).cluster(3, "--manual")
	sh.ok("split m")
	sh.ok("relocate a --voters 1,3")
	sh.ok("relocate z --voters 2,3")
	sh.ok("put apple red")
	sh.ok("put pear green")
	for _, n := range nodes {
		n.signal(syscall.SIGKILL).exits(-1)
	}
	a, b := nodes[0].dir, nodes[1].dir
	inventory := func(dir string) string { return sh.spawn("recover", "--inventory", dir).exits(0) }
	both := filepath.Join(t.TempDir(), "both.json")
	must(t, os.WriteFile(both, []byte(inventory(a)+inventory(b)), 0o600))
	sh.spawn("recover", a, "--yes", "--with", os.DevNull).exits(exitFailed, "holds no inventory")
	sh.given("{}").spawn("recover", a, "--yes", "--with", "-").exits(exitFailed, "damaged")

	plan := sh.spawn("recover", a, "--yes", "--json", "--with", both).exits(0, `"lost":\[3\]`, "every other survivor")
	sh.spawn("recover", a, "--with", both).exits(0, "s1 already had this plan, so nothing was changed", "every other survivor")
	// As after a crash between two stores, only one has had the plan.
	for _, args := range [][]string{{"--dry-run", b, "--with", both}, {"--dry-run", b, "--with", "-"}, {"--dry-run", a, b}} {
		if got := sh.given(inventory(a)).spawn(append([]string{"recover", "--json"}, args...)...).exits(0); got != plan {
			t.Errorf("%s planned %s after %s", strings.Join(args, " "), got, plan)
		}
	}
	if got := sh.spawn("recover", "--json", "--yes", a, b).exits(0, "recovered s2, and s1 already had this plan"); got != plan {
		t.Errorf("finished with %s after %s", got, plan)
	}
	first := sh.start(a, "--manual")
	sh.start(b, "--manual --join "+first.Addr)
	sh.at(first).ok("scan", "^apple\tred\npear\tgreen\n$")
}
