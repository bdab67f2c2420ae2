package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func goCommand(t *testing.T, dir string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("go %v: %v\n%s", args, err, out)
	}
}

// The files in testdata import each other in a chain: wire, raftgroup, desc.
func TestChainOfImportsCompilesWithPlainNames(t *testing.T) {
	root := t.TempDir()
	check(t, os.CopyFS(root, os.DirFS("testdata")))
	for name, text := range map[string]string{
		"go.mod":            "module example.com/sample\n",
		"desc/id.go":        "package desc\n\ntype ID uint64\n",
		"raftgroup/kind.go": "package raftgroup\n\ntype Kind int64\n",
	} {
		check(t, os.WriteFile(filepath.Join(root, name), []byte(text), 0o644))
	}
	unwanted := regexp.MustCompile(`example_com_|math_bits|encoding_binary|gogo/protobuf|protobuf:"|func init|XXX_|\bErrInvalid`)
	for pkg, want := range map[string][]string{
		"desc":      {"m.Start = append("},
		"raftgroup": {" desc.ID\n", "m.Data = dAtA[", "m.Context = dAtA["},
		"wire":      {" raftgroup.Kind\n", " []raftgroup.Message\n"},
	} {
		goCommand(t, ".", "run", ".", root, pkg+"/"+pkg+".proto")
		src, err := os.ReadFile(filepath.Join(root, pkg, pkg+".pb.go"))
		check(t, err)
		if found := unwanted.Find(src); found != nil {
			t.Errorf("the code of %s has %q", pkg, found)
		}
		for _, text := range want {
			if !strings.Contains(string(src), text) {
				t.Errorf("the code of %s lacks %q", pkg, text)
			}
		}
	}
	goCommand(t, root, "build", "./...") // The module requires nothing, so neither does the code.
}

const sampleProto = "raftgroup/raftgroup.proto"

// rawSample is gogo's code for sampleProto. It is made once, as runGogo requires.
var rawSample = sync.OnceValues(func() (string, error) {
	file, err := compile("testdata", sampleProto)
	if err != nil {
		return "", err
	}
	return runGogo(file)
})

func TestEachRewritingFailsWhenItStopsMatching(t *testing.T) {
	file, err := compile("testdata", sampleProto)
	check(t, err)
	raw, err := rawSample()
	check(t, err)
	out := filepath.Join(t.TempDir(), "raftgroup.pb.go")
	_, err = rewrite(out, raw, file)
	check(t, err)

	// Each is a change that a new version of gogo might make.
	for pattern, replacement := range map[string]string{
		`func init\(`:                "func register(",
		`(var|const) _ `:             "$1 unused ",
		`\) Reset\(`:                 ") Clear(",
		`\) ProtoMessage\(`:          ") IsMessage(",
		`\) Descriptor\(`:            ") Describe(",
		`XXX_`:                       "YYY_",
		`xxx_`:                       "yyy_",
		`fileDescriptor_`:            "rawFile_",
		`(?m)^\t[a-z]\w* (".*")$`:    "\t$1",
		"`protobuf:":                 "`proto:",
		`ErrInvalidLength`:           "ErrBadLength",
		`ErrIntOverflow`:             "ErrOverflow",
		`ErrUnexpectedEndOfGroup`:    "ErrEndOfGroup",
		`protobuf/gogoproto"`:        `protobuf/v2/gogoproto"`,
		`append\(m\.Context\[:0\], `: "append([]byte(nil), ", // One field of two.
	} {
		changed := regexp.MustCompile(pattern).ReplaceAllString(raw, replacement)
		_, err := rewrite(out, changed, file)
		if !errors.Is(err, errNoMatch) {
			t.Errorf("with %s changed to %s, got %v", pattern, replacement, err)
		}
	}
}
