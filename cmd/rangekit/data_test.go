package main

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestVerbsOnManyKeys(t *testing.T) {
	sh, _ := newShell(t).cluster(1, "")
	sh.ok("split m")
	sh.given(`{"key":"a","value":"1"} {"key":"b","value":""} {"key":"z","value":"3"} {"key":"y","value":"x"} {"key":"y","delete":true}`).ok("batch -")
	sh.ok("scan --reverse --limit 2 --read-from Nearest", "^z\t3\nb\t\"\"\n$")
	sh.ok("count --from b --json --read-from stale --locality region=eu", `^{"count":2}\n$`)
	sh.spawn("get", "z", "q", "a").exits(exitNotFound, "^z\t3\na\t1\n", `no such key: "q"`)

	sh.given(`{"if":{"key":"a","value":"2"}} {"key":"c","value":"no"}`).spawn("batch", "-").exits(exitUnmet, "nothing was changed")
	sh.given(`{"if":{"key":"b"}} {"key":"c","value":"no"}`).spawn("batch", "-").exits(exitUnmet)
	sh.given(`{"if":{"key":"b","value":""}} {"if":{"key":"c"}} {"key":"c","value":"yes"}`).ok("batch -")
	sh.given(`{"key":"c","value":"no"} {"key":"x","value":"no"}`).fails("batch --atomic -", "spans ranges", "rangekit merge")
	sh.given(`{"key":"c","value":"no"} {"key":"d"}`).fails("batch -", "object 2 needs")
	sh.ok("get c", "^yes$")

	sh.fails("delete", "give either")
	sh.fails("delete a --prefix b", "give either")
	sh.fails("delete --from z --to=", "--to is empty")
	sh.fails("delete --encoding hex --from 7a --to 0x", "--to is empty")
	sh.fails("delete --encoding hex --prefix 0x", "give --all")
	sh.ok("watch --prefix c --timeout 1s", "^put\tc\tyes\n$")
	sh.fails("get a --read-from far", "leader, nearest and stale")
	sh.fails("get a --locality eu", "--locality is malformed")
	sh.ok("delete a z")
	sh.ok("delete --prefix b")
	sh.ok("scan --keys", "^c\n$")
	sh.ok("delete --all")
	sh.ok("count", "^0\n$")
}

func TestWatchPrintsPairsAndThenChanges(t *testing.T) {
	sh, _ := newShell(t).cluster(1, "")
	sh.ok("put k1 old")
	text, asJSON := sh.spawn("watch", "--prefix", "k"), sh.spawn("watch", "--prefix", "k", "--json", "--limit", "2")
	await := func(lines int) {
		for _, p := range []*process{text, asJSON} {
			text.until(func() bool { return strings.Count(p.stdout.String(), "\n") == lines })
		}
	}
	await(1)
	sh.ok("put other 1")
	sh.ok("delete k1")
	await(2)
	asJSON.exits(0, `^{"key":"k1","value":"old"}\n{"key":"k1","delete":true}\n$`)
	text.signal(syscall.SIGINT).exits(exitInterrupted, "^put\tk1\told\ndelete\tk1\n")
}

func TestExportAndImport(t *testing.T) {
	noCluster := newShell(t)
	sh, nodes := noCluster.cluster(1, "")
	const pairs = `{"key":"a","value":"1"}` + "\n" + `{"key":"b","value":"2"}` + "\n"
	sh.given(pairs).ok("import --pairs -", "imported 4 B")
	sh.given(`{"key":"d","value":""} {"key":"c","value":""}`).fails("import --pairs -", `"c" comes after "d"`)
	dir := t.TempDir()
	file, cut := filepath.Join(dir, "all.rka"), filepath.Join(t.TempDir(), "cut.rka")
	sh.spawn("export", file).exits(0, "exported 4 B")
	sh.spawn("export", filepath.Join(dir, "missing", "x")).exits(exitFailed, "cannot write", "no such file")
	noCluster.spawn("import", "--verify", file, "--json").exits(0, `kv.Machine.*"pairs":2,"bytes":4`)
	whole, err := os.ReadFile(file)
	must(t, err)
	must(t, os.WriteFile(cut, whole[:len(whole)-1], 0o600))
	noCluster.spawn("import", "--verify", cut).exits(exitFailed, "cut short")

	other, _ := noCluster.cluster(1, "")
	other.given(sh.ok("export --from b -")).ok("import -")
	other.ok("put a mine")
	other.spawn("import", file).exits(exitFailed, `does not replace "a"`)
	other.ok("delete a")
	other.spawn("import", file).exits(0)
	if got := other.ok("scan --json"); got != pairs {
		t.Errorf("it restored %s", got)
	}

	// An export that fails part-way leaves the last one as it was, and nothing beside it.
	second := sh.start(t.TempDir(), "--join "+nodes[0].Addr)
	sh.ok("policy set --voters 1")
	sh.ok("split m")
	sh.ok("relocate m --voters s2")
	sh.ok("relocate a --voters s1")
	second.signal(syscall.SIGKILL).exits(-1)
	sh.spawn("export", file, "--timeout", "1s").exits(exitFailed, "exporting from")
	after, err := os.ReadFile(file)
	must(t, err)
	if left, _ := os.ReadDir(dir); len(left) != 1 || string(after) != string(whole) {
		t.Errorf("it left %v", left)
	}
}

func TestWatchThatNeverBeganFailsAtItsTimeout(t *testing.T) {
	sh, nodes := newShell(t).cluster(3, "")
	sh.ok("policy wait")
	for _, n := range nodes[1:] {
		n.signal(syscall.SIGKILL).exits(-1)
	}
	p := sh.at(nodes[0]).spawn("watch", "--timeout", "2s")
	<-p.ended
	if p.cmd.ProcessState.Success() {
		t.Error("it exited with 0")
	}
}

func TestVerifyEndsAtItsTimeout(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	must(t, syscall.Mkfifo(pipe, 0o600))
	silent, err := os.OpenFile(pipe, os.O_RDWR, 0)
	must(t, err)
	defer func() { must(t, silent.Close()) }()
	newShell(t).spawn("import", "--verify", "--timeout", "50ms", pipe).exits(exitFailed, "deadline|timeout|time ran out")
}
