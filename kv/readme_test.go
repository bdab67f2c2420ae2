package kv_test

import (
	"os"
	"strings"
	"testing"
)

func TestREADMEShowsTheExample(t *testing.T) {
	readme, err := os.ReadFile("../README.md")
	must(t, err)
	example, err := os.ReadFile("example_test.go")
	must(t, err)
	_, code, _ := strings.Cut(string(readme), "```go\n")
	code, _, found := strings.Cut(code, "```")
	if !found || !strings.Contains(strings.ReplaceAll(string(example), "\n\t", "\n"), code) {
		t.Errorf("the README's first Go block is not in example_test.go:\n%s", code)
	}
}
