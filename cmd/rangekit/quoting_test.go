package main

import "testing"

// The runes ‹ and › are those that cockroachdb/errors takes for marks of redaction.
func TestErrorsQuoteKeysAsTheyWereGiven(t *testing.T) {
	sh, _ := newShell(t).cluster(1, "")
	sh.spawn("get", "‹x›").exits(exitNotFound, `no such key: "‹x›"`)
	sh.fails("get ‹x› --encoding hex", `"‹x›" does not fit`)
	sh.fails("put 00 ‹v› --encoding hex", `"‹v›" does not fit`)
	sh.fails("scan --from ‹y› --to ‹x›", `"‹y›", "‹x›"`)
	sh.fails("relocate ‹x› --voters ‹s›", `"‹s›" is not a store`)
}
