package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/rangekit/rangekit"
)

// safeLine has no control or format character but the joiners.
var safeLine = regexp.MustCompile(`^([^\pC\p{Zl}\p{Zp}]|\x{200c}|\x{200d})*\n$`)

func TestJSONKeepsTextAndEscapesWhatIsHidden(t *testing.T) {
	for text, want := range map[string]string{
		"1\u00a0kg <b>":                  "\"1\u00a0kg <b>\"",
		"\U0001f469\u200d\U0001f4bb":     "\"\U0001f469\u200d\U0001f4bb\"",
		"\x00\x1b[2J\x7f\u009b":          `"\u0000\u001b[2J\u007f\u009b"`,
		"a\u202eb\u2066\ufeff\U000e0067": `"a\u202eb\u2066\ufeff\udb40\udc67"`,
		"\xff":                           `{"base64":"/w=="}`,
	} {
		var out strings.Builder
		must(t, writeJSON(&out, asText.json([]byte(text))))
		if out.String() != want+"\n" {
			t.Errorf("%+q became %+q, want %+q", text, &out, want)
		}
	}
}

func TestEncodingsRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(rapid.String(), rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) })).Draw(t, "text")
		for _, e := range []encoding{asText, asQuoted, asHex, asBase64} {
			var back jsonBytes
			var data bytes.Buffer
			err := writeJSON(&data, e.json([]byte(text)))
			if err = errors.Join(err, json.Unmarshal(data.Bytes(), &back)); err != nil || string(back.raw) != text || !safeLine.Match(data.Bytes()) {
				t.Fatalf("%s: %s gave %q, %v", e, &data, back.raw, err)
			}
			if e == asText && (back.encoding == "") != utf8.ValidString(text) {
				t.Fatalf("%q became %s", text, &data)
			}
			line := e.encode([]byte(text))
			if strings.HasPrefix(line, `"`) {
				e = asQuoted
			}
			if raw, err := e.decode(line); err != nil || string(raw) != text || !printable(line) {
				t.Fatalf("%s: %q gave %q, %v", e, line, raw, err)
			}
		}
	})
}

func TestOnlyASpeltOutHostLeavesLoopback(t *testing.T) {
	for addr, want := range map[string]string{
		"80": "127.0.0.1:80", " :80 ": "127.0.0.1:80", ":http": "127.0.0.1:http", ":": "127.0.0.1:", "0.0.0.0:80": "0.0.0.0:80", "[::1]:80": "[::1]:80", "": "",
	} {
		if got := hostPort(addr); got != want {
			t.Errorf("%q became %q, want %q", addr, got, want)
		}
	}
}

// These have no default address, and each is refused before it would need one.
func TestBadArguments(t *testing.T) {
	for line, want := range map[string]string{
		"get":                                  `got 0 arguments, and the form is "rangekit get KEY`,
		"put a b --pairs f":                    `either KEY and VALUE or --pairs`,
		"get a --encoding rot13":               `text, quoted, hex and base64`,
		"get a":                                `--addr needs the address`,
		"scan --from b --to a":                 `leave no key`,
		"merge":                                `either a KEY or --range`,
		"split a --range 1":                    `either a KEY or --range`,
		"history --range s1":                   `"s1" is not a range`,
		"relocate a":                           `"voters" not set`,
		"relocate a --voters n1":               `"n1" is not a store`,
		"policy sett":                          `unknown command "sett"`,
		"policy set":                           `at least one of the flags`,
		"policy set --max-range-size 1,5GiB":   `"1,5GiB" is not a size`,
		"policy set --max-range-size 9000PiB0": `is not a size`,
		"policy set --dead-after -1s":          `"-1s" is not a time`,
		"top --interval 0s":                    `100ms or more`,
		"cancel":                               `either a KEY or --range`,
		"recover d --with -":                   `no stdin to confirm on`,
	} {
		trial{args: strings.Fields(line), code: exitFailed, output: []string{want}}.run(t)
	}
}

func TestVersion(t *testing.T) {
	trial{args: []string{"--version"}, output: []string{"^rangekit version " + regexp.QuoteMeta(rangekit.Version()) + "\n$"}}.run(t)
}

func TestCancelSaysHowTheOperationEnded(t *testing.T) {
	for kinds, want := range map[string]string{"": "stopped", "add": "stopped", "undo add": "rolled back", "swap leave remove": "completed"} {
		var history []rangekit.HistoryRecord
		for i, kind := range strings.Fields("add undo add " + kinds) {
			r := rangekit.HistoryRecord{Kind: kind}
			r.After.Generation = int64(i + 1)
			if kind == "undo" {
				r.Kind, r.Failure = "remove", "cancelled"
			}
			history = append(history, r)
		}
		if got := endingOf(history[:3], history).Outcome; got != want {
			t.Errorf("after %q it was %s, want %s", kinds, got, want)
		}
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestStreams(t *testing.T) {
	sh, _ := newShell(t).cluster(1, "")
	sh.given("\x1b[2J").ok("put k -")
	var out strings.Builder
	try := func(ctx context.Context, e env, line string, code int, want string) {
		t.Helper()
		out.Reset()
		e.addr, e.stderr = sh.addr, &out
		if got := run(ctx, e, strings.Fields(line)); got != code || !strings.Contains(out.String(), want) {
			t.Errorf("%s exited with %d and printed %q, want %d and %q", line, got, &out, code, want)
		}
	}
	failing := func(err error) env { return env{stdout: writerFunc(func([]byte) (int, error) { return 0, err })} }
	try(t.Context(), env{stdout: &out, stdoutTerminal: true}, "get k", 0, `"\x1b[2J"`+"\n")
	try(t.Context(), env{stdout: &out, stderrTerminal: true}, "policy wait --timeout 2s", exitFailed, "\r")
	try(t.Context(), failing(syscall.ENOSPC), "scan", exitFailed, "the output is incomplete")
	try(t.Context(), failing(syscall.EPIPE), "scan", 0, "")

	// Ctrl-C in the middle of a value writes none of it.
	ctx, interrupt := context.WithCancel(t.Context())
	stdin, typing := io.Pipe()
	go func() {
		_, _ = io.WriteString(typing, "half")
		interrupt()
	}()
	try(ctx, env{stdin: stdin, stdout: &out}, "put k -", exitInterrupted, "reading stdin")
	must(t, typing.Close())
	sh.ok("get k", `^\x1b\[2J$`)
}
