package main

import (
	"errors"
	"io"
	"regexp"
	"strings"
	"testing"
)

func TestJSONInputIsLinesOrArrays(t *testing.T) {
	const a, b = `{"key":"a"}`, `{"Key":"b"}`
	for input, want := range map[string]string{
		a + "\r\n" + b: "^ab$",
		"\ufeff [\r\n" + a + ",\r\n" + b + "]\n\n": "^ab$",
		"[" + a + "][][" + b + "]" + a:             "^aba$",
		"[]":                                       "^$",
		"[" + a:                                    "^areading JSON value 2 of f: the input is cut short$",
		"[" + a + b + "]":                          "^areading JSON value 2 of f: invalid character '{' .* after 12 bytes$",
		"[" + a + ",]":                             "^areading JSON value 2 of f: invalid character ','",
		a + "]":                                    "^areading JSON value 2 of f: invalid character ']'",
		`[["a","1"]]`:                              "value 1 of f: an unexpected array",
		`{"key":"a","key":"b"}`:                    "duplicate",
		`[{"key":1}]`:                              "value 1 of f: 1 is not a key or a value",
		`{"pairs":[]}`:                             `unknown field "pairs"`,
	} {
		got := ""
		err := decodeJSON(strings.NewReader(input), "f", func(pair pairJSON) error {
			got += string(pair.Key.raw)
			return nil
		})
		if got += errorText(err); !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("%q gave %q, want %s", input, got, want)
		}
	}
}

func TestJSONArrayIsReadAsItComes(t *testing.T) {
	elements := strings.NewReader(strings.Repeat(`{"key":"a"},`, 1<<17))
	enough := errors.New("enough")
	err := decodeJSON(io.MultiReader(strings.NewReader("["), elements), "f", func(pairJSON) error { return enough })
	if read := elements.Size() - int64(elements.Len()); !errors.Is(err, enough) || read > 64<<10 {
		t.Errorf("it read %d bytes for the first element, and gave %v", read, err)
	}
}

func TestPairsInArraysAndWhatAFailureLeaves(t *testing.T) {
	sh, _ := newShell(t).cluster(1, "")
	sh.given("key,value").fails("put --pairs -", "^rangekit: nothing was written: ")
	sh.given(`[{"key":"`+strings.Repeat("k", 1<<20)+`","value":""}]`).fails("put --pairs -", "^rangekit: nothing was written: ", "too large")
	sh.fails("put --pairs missing.json", "^rangekit: nothing was written: .*no such file")
	sh.given(`[{"key":"a"}]`).fails("import --pairs -", "^rangekit: nothing was imported: ")
	sh.ok("put --pairs -", "holds no pairs")
	sh.ok("count", "^0\n$")

	sh.given(`[{"key":"a","value":"1"}, {"key":"b"}]`).fails("put --pairs -", "only 1 pair was written: pair 2 needs")
	sh.given(`[{"key":"b","value":"1\u00a0kg"}, {"key":"c","value":"\u001b"}]`).ok("put --pairs -")
	sh.given(`[{"key":"d","value":"4"}]`).ok("import --pairs -")
	sh.given(`[{"if":{"key":"a","value":"1"}}, {"key":"a","delete":true}]`).ok("batch -")
	sh.ok("scan --json", "^"+`{"key":"b","value":"1\x{a0}kg"}\n{"key":"c","value":"\\u001b"}\n{"key":"d","value":"4"}\n$`)
}
