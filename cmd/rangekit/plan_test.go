package main

import (
	"encoding/json"
	"testing"
)

func TestDryRunsShowMovesAndChangeNothing(t *testing.T) {
	sh, _ := newShell(t).cluster(2, "--manual")
	sh.ok("put pear green")
	sh.ok("put apple red")
	sh.ok("split m")
	state := func() string { return sh.ok("history apple") + sh.ok("history pear") + sh.ok("policy") }
	before := state()

	sh.ok("scatter --dry-run", `^RANGE .* TO +COPIES\nr\d .* s1\* +s2\* +\d.*B\n\nNothing was changed. It would move 1 range and copy \d`)
	var plan struct {
		Moves []struct {
			From   struct{ Range int }
			Voters []int
			Bytes  int64
		}
		Bytes int64
	}
	must(t, json.Unmarshal([]byte(sh.ok("drain 1 --dry-run --json")), &plan))
	if m := plan.Moves; len(m) != 2 || m[1].From.Range != 2 || m[1].Voters[0] != 2 || m[1].Bytes == 0 || plan.Bytes != m[0].Bytes+m[1].Bytes {
		t.Errorf("the plan of a drain is %+v", plan)
	}
	sh.ok("policy set --voters 2 --dry-run", "CANNOT BE PLACED", "2 ranges could not be placed")
	sh.fails("policy set --voters -1 --dry-run", "negative")
	sh.fails("policy remove-rule --prefix a --dry-run", "no rule is for")
	sh.fails("drain 9 --dry-run", "unknown store s9")

	sh.ok("stores", `s1 .* live\n`)
	if after := state(); after != before {
		t.Errorf("it changed from\n%sto\n%s", before, after)
	}
}

func TestDryRunOfAPolicyStartsFromThePresentOne(t *testing.T) {
	sh, _ := newShell(t).cluster(2, "")
	sh.ok("policy set --voters 1")
	sh.ok("policy wait")
	sh.ok("policy set --non-voters 1 --dry-run", `\nr1 +min +max +s\d\* +s\d\* s\d\(non-voter\) `, `move 1 range and copy [^\n]*B\.\n$`)
	sh.ok("policy set-rule --prefix a --voters 1 --dry-run", "make up to 2 splits")
	sh.ok("policy", "non-voters +0\n.*\n.*\n.*\n$")
}
