package main

import (
	"crypto/rand"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
)

func fetch(t *testing.T, url, host string, code int, want string) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	must(t, err)
	req.Host, req.Close = host, true
	resp, err := http.DefaultClient.Do(req)
	must(t, err)
	body, err := io.ReadAll(resp.Body)
	must(t, err)
	must(t, resp.Body.Close())
	if resp.StatusCode != code || !strings.Contains(string(body), want) {
		t.Errorf("%s gave %d, want %d and %q:\n%s", url, resp.StatusCode, code, want, body)
	}
}

func TestStartServesUntilSIGTERM(t *testing.T) {
	sh, nodes := newShell(t).cluster(1, "--http :0")
	n := nodes[0]
	if !strings.HasPrefix(n.HTTP, "http://127.0.0.1:") {
		t.Fatalf("the page is at %q", n.HTTP)
	}
	sh.ok("put pear green")
	fetch(t, n.HTTP, "", 200, ">r1</a>")
	fetch(t, n.HTTP+"metrics", "localhost:1", 200, "\nrangekit_")
	fetch(t, n.HTTP+"healthz", "", 200, "ok\n")
	fetch(t, n.HTTP, "other.example", http.StatusMisdirectedRequest, "must be localhost")
	sh.spawnNode(n.dir, "").exits(exitFailed, "is locked")
	sh.spawnNode(t.TempDir(), "").exits(exitFailed, `run "rangekit init DIR".*--join`)
	n.signal(syscall.SIGTERM).exits(0)

	sh.spawn("init", n.dir).exits(exitFailed, "already in use")
	again := sh.spawn("start", n.dir, "--listen", "127.0.0.1:0")
	again.until(func() bool { return strings.HasSuffix(again.stdout.String(), "\n") })
	sh.addr = strings.TrimSpace(strings.TrimPrefix(again.stdout.String(), "Serving s1 at 127.0.0.1:")) // A bare port.
	sh.ok("get pear", "^green$")
	sh.spawnNode(t.TempDir(), "--join 127.0.0.1:"+sh.addr+" --listen 127.0.0.1:"+sh.addr).exits(exitFailed, "in use", "start --help")
	again.signal(syscall.SIGINT).exits(0)

	sh.spawnNode(n.dir, "--locality nowhere").exits(exitFailed, "start --help")
	must(t, os.Truncate(filepath.Join(n.dir, "journal", "1.log"), 0))
	sh.spawnNode(n.dir, "").exits(exitFailed, `journal is damaged.*drain the old one\.?\n$`)
}

func TestAnyBytesGoInAndOut(t *testing.T) {
	sh, _ := newShell(t).cluster(1, "")
	var every []byte
	for b := range 256 {
		every = append(every, byte(b))
	}
	sh.given(string(every)).ok("put all -")
	sh.ok("put --encoding HEX 0x00FF 1b5b324a")
	sh.given("Z3Jl\nZW4=\n").ok("put --encoding base64 cGVhcg -")
	sh.spawn("put", "", "").exits(0)
	sh.ok(`get --encoding quoted "\x00\xff"`, `^"\\x1b\[2J"\n$`)
	sh.ok("get pear --json", `^{"key":"pear","value":"green"}\n$`)
	sh.ok("scan --to a", `^""\t""\n"\\x00\\xff"\t"\\x1b\[2J"\n$`)
	sh.ok("scan --from a --limit 1 --keys", "^all\n$")
	sh.ok("scan --prefix 70 --encoding hex --json", `^{"key":{"hex":"70656172"},"value":{"hex":"677265656e"}}\n$`)

	saved := sh.ok("scan --json")
	other, _ := sh.cluster(1, "")
	other.given(strings.Repeat(`{"key": "pear", "value": "old"}`, 20) + saved).ok("put --pairs -")
	if got := other.ok("get all"); got != string(every) || other.ok("scan --json") != saved {
		t.Errorf("the copy differs from:\n%s", saved)
	}
	other.given(`{"key": "pear"}`).fails("put --pairs -", `pair 1 needs a "key" and a "value"`)

	sh.ok("delete pear", "^$")
	sh.spawn("get", "pear").exits(exitNotFound, `no such key: "pear"`)
	sh.fails("get --encoding hex pear", `"pear" does not fit --encoding hex`)
}

func TestOperations(t *testing.T) {
	sh, _ := newShell(t).cluster(4, "--manual --locality zone=a")
	sh.spawn("relocate", "", "--voters", "S2, 1,s3").exits(0, `r1 +min +max +0 B +s1 s2\* s3\n`)
	sh.fails("relocate a --voters 1,2,9", "s9")
	sh.fails("split --half a", "unsplittable", "No split would divide its data")
	sh.ok("put a 1")
	sh.ok("put b 2")
	sh.ok("split --half --range R1", `r1 +min +"b"`, `"b" +max`)
	sh.ok("split t g n", `"g" +"n".*\n.*"n" +"t".*\n.*"t" +max.*\n$`)
	sh.ok("split n g", "nothing was split")
	sh.ok("merge --range 1 --json", `^\[{"range":1,"start":"","end":"g",`)
	sh.fails("merge --range 999", `no live store has r999`)
	sh.ok("history a", `(?s)init.*swap +caller.*split.*merge +caller +min +"g"`)
	sh.ok("history a --json", `"kind":"merge"`)
	sh.ok("scatter --max-size 1 --to g", "Of 1 range: 0 moved, 0 in place, 1 skipped")
	sh.ok("scatter", `Of 4 ranges: [1-4] moved.* 0 failed`)
	sh.ok("ranges --from g", `^RANGE.*STATE\n(r\d+ .*\*.*\n){3}$`, `s4`)
	sh.ok("check", "Checked 4 ranges: 4 consistent")

	sh.ok("drain 4", "s4 is empty.*Stop its node.*rangekit retire s4")
	if ranges := sh.ok("ranges --json", `"store":3`); strings.Contains(ranges, `"store":4`) {
		t.Errorf("s4 still has replicas: %s", ranges)
	}
	sh.ok("stores", `s4 +n4 +127.0.0.1:\d+ +zone=a .* drained, safe to stop\n`)
	sh.ok("undrain s4")
	sh.ok("stores --json", `"store":4,[^}]*"draining":false`)
}

func TestPolicy(t *testing.T) {
	sh, _ := newShell(t).cluster(1, "--locality region=eu,zone=a")
	sh.ok("policy", "voters +default")
	sh.fails("policy wait --timeout 2s", "r1: ")
	sh.ok("policy set --voters 1 --max-range-size 64mib")
	sh.fails("drain 1", "nowhere to go", "needs a node of its own", "rangekit undrain s1")
	sh.ok("undrain 1")
	sh.ok("policy set --dead-after 90s", "voters +1\n", "max-range-size +64 MiB", "dead-after +1m30s")
	sh.ok("policy set --ignore-load", "voters +1\n", "ignore-load +true")
	sh.ok("policy set --dead-after 90s --json", `"ignore_load":true`)
	sh.ok("policy set --ignore-load=false", "voters +1\n", "dead-after +1m30s\n$")
	sh.ok("policy set-rule --encoding hex --prefix fe --voters 2")
	sh.ok("policy set-rule --encoding hex --prefix fe --require region=eu,zone=a", `\nfe +ff +1 +0 +region=eu,zone=a +-\n$`)
	sh.fails("policy set-rule --from a --voters 1", "overlap", "The policy is as it was")
	sh.ok("policy wait")

	saved := sh.ok("policy show --json")
	sh.fails("policy remove-rule --prefix x", "no rule is for exactly")
	sh.ok("policy remove-rule --encoding hex --from fe --to ff --json", `"rules":\[\]`)
	if got := sh.given("\ufeff" + saved).ok("policy set --file - --json"); got != saved {
		t.Errorf("set %s and got %s", saved, got)
	}
	sh.given(`{"max_range_size": "1 GiB"}`).ok("policy set --file - --voters 5", "voters +5", "1.0 GiB", "dead-after +default\n$")
	for file, want := range map[string]string{
		`{"votres": 3}`: `unknown field "votres"`, `{"voters": "3"}`: `unexpected string at ".voters"`, ``: "one JSON object", `null`: "one JSON object",
		`{"dead_after": "5"}`: `"5" is not a time`, "{\"rules\": [{\"start\": \"\xe9\"}]}": "invalid UTF-8",
	} {
		sh.given(file).fails("policy set --file -", want)
	}
}

func TestCtrlCRollsBack(t *testing.T) {
	sh, nodes := newShell(t).cluster(2, "--manual --snapshot-rate 64KiB")
	value := make([]byte, 256<<10)
	for _, key := range "abcdefghijklmnop" {
		_, _ = rand.Read(value)
		sh.given(string(value)).ok("put " + string(key) + " -")
	}
	interrupt := func(args ...string) *process {
		p := sh.spawn(args...)
		p.until(func() bool { return strings.Contains(sh.ok("ranges"), "snapshot to s2") })
		return p.signal(syscall.SIGINT)
	}
	interrupt("relocate", "a", "--voters", "2").exits(exitInterrupted, `MiB +s1\*\n`, "interrupted: relocating was stopped.*rolled back")
	sh.ok("history a", `(?s)add +caller.*s2\(learner\).*remove`)

	sh.fails("relocate a --voters 2 --timeout 4s", "longer --timeout")
	sh.ok("history a", `remove +caller.*rolled back: .*\n$`)

	sh.fails("cancel a", "no operation is running on r1")
	move := sh.spawn("relocate", "a", "--voters", "2")
	move.until(func() bool { return strings.Contains(sh.ok("ranges"), "snapshot to s2") })
	sh.ok("ranges", `caller: at step fill after \S+, with \S+s to its deadline`)
	sh.ok("cancel --range R1", "was rolled back")
	move.exits(exitFailed, "cancelled")
	sh.ok("history a --json", `"kind":"remove"[^{]*"failure":"[^"]*cancelled`)

	sh.ok("split h")
	interrupt("scatter").exits(exitInterrupted, "0 moved, 1 in place, 0 skipped, 1 stopped, 0 failed", "keep their old voters")
	sh.ok("ranges", `(.*MiB +s1\* .*\n){2}`)

	interrupt("drain", "s1").exits(exitInterrupted, "goes on draining", "rangekit undrain s1")
	sh.eventually("stores", `s1 .* draining, \d of 2 replicas moved\n`)
	for _, n := range nodes { // In mid-snapshot.
		n.signal(syscall.SIGTERM).exits(0)
	}
}

func TestEncodingAppliesToStringsInJSON(t *testing.T) {
	sh, _ := newShell(t).cluster(1, "")
	sh.given(`{"key": "cGVhcg==", "value": "Z3JlZW4="}`).ok("put --pairs - --encoding base64")
	sh.given(`{"key": "6669", "value": {"base64": "cmVk"}}`).ok("put --pairs - --encoding hex")
	sh.given(`{"key": "\"q\\x00\"", "value": "plain"}`).ok("put --pairs - --encoding quoted")
	sh.ok(`put quote "a"`)
	const all = `^fi\tred\npear\tgreen\n"q\\x00"\tplain\nquote\t"\\"a\\""\n$`
	sh.ok("scan", all)
	for _, encoding := range []string{"text", "quoted", "hex", "base64"} {
		sh.given(sh.ok("scan --json --encoding " + encoding)).ok("put --pairs - --encoding " + encoding)
		sh.ok("scan", all)
	}
	sh.given(`{"key": "pear!", "value": ""}`).fails("put --pairs - --encoding base64", `pair 1: "pear!" does not fit --encoding base64`)
	sh.given(`{"key": "\ud800", "value": ""}`).fails("put --pairs -", "half a surrogate pair")
	sh.given(`{"rules": [{"start": "61", "end": "62", "voters": 1}]}`).ok("policy set --file - --encoding hex")
	sh.ok("policy", `"a" +"b"`)
}

func TestPolicyEditsAtOnceAllApply(t *testing.T) {
	sh, _ := newShell(t).cluster(1, "--manual")
	var edits []*process
	for _, prefix := range "abcdefgh" {
		edits = append(edits, sh.spawn("policy", "set-rule", "--voters", "1", "--prefix", string(prefix)))
	}
	for _, edit := range edits {
		edit.exits(0)
	}
	sh.ok("policy", `(\n"[a-h]" .*){8}`)
}

type otherMachine struct{ kv.Machine }

func TestClusterOfAnotherMachine(t *testing.T) {
	sh, dir := newShell(t), t.TempDir()
	must(t, rangekit.Init(dir))
	n, err := rangekit.Open(t.Context(), rangekit.Options{Dirs: []string{dir}, Machine: otherMachine{}, MachineName: "other", MachineVersion: 7})
	must(t, err)
	defer func() { must(t, n.Close()) }()
	sh.addr = n.Addr()
	sh.spawnNode(t.TempDir(), "--join "+n.Addr()).exits(exitFailed, `this node runs ".*kv.Machine", and its peer runs "other"`, "runs only the kv machine")
	sh.fails("put a 1", `the cluster runs "other"`, `add --machine "other"`)
	sh.ok("put a 1 --machine other")
	sh.ok("stores", `PROTOCOL +MACHINE.*\ns1 .* 2 +v7 .*\n$`)
}

func TestTwinExitsAndSaysWhy(t *testing.T) {
	sh, nodes := newShell(t).cluster(2, "--manual")
	twin := t.TempDir()
	nodes[1].signal(syscall.SIGTERM).exits(0)
	must(t, os.CopyFS(twin, os.DirFS(nodes[1].dir)))
	original := sh.start(nodes[1].dir, "--manual")
	sh.spawnNode(twin, "").exits(exitFailed, "n2 answers at "+original.Addr, "twin")
	sh.ok("stores", `s2 +n2 +`+original.Addr+` .* live\n`)
}
