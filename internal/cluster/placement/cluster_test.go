package placement

import (
	"strings"
	"testing"

	"github.com/rangekit/rangekit/rangedesc"
)

func TestLocalityThatIsNotPlainText(t *testing.T) {
	longest := "k=" + strings.Repeat("v", 254)
	for text, want := range map[string]string{
		"": "", " \n": "", " " + longest + " ": "",
		longest + "v": "longer than 256 bytes", "zone=a\x1b[2J": "control character", "zone=a\nb": "control character", "zone=\xff": "UTF-8",
	} {
		got, err := ParseLocality(text)
		if want == "" && (err != nil || got != strings.TrimSpace(text)) ||
			want != "" && (err == nil || !strings.Contains(err.Error(), want) || strings.ContainsAny(err.Error(), "\x1b\n")) {
			t.Errorf("ParseLocality(%q) = %q, %v", text, got, err)
		}
	}
}

func TestAssumeAndUndo(t *testing.T) {
	w := &world{t: t}
	w.addNodes(2, "")
	w.addRanges(2, voters(1), Goal{})
	c := NewCluster(w.stores)
	expect := func(want string) {
		t.Helper()
		if got := c.Balance(w.ranges[0], nil).To.String(); got != want {
			t.Fatalf("got %v, want %v", got, want)
		}
	}
	expect("voters=[s2]")
	c.Assume(Footprint{}, voters(1), voters(2))
	expect("voters=[]")
	c.Assume(Footprint{}, voters(2), voters(1))
	expect("voters=[s2]")
	if v := c.Balance(w.ranges[0], []rangedesc.StoreID{2}); len(v.To.Voters) > 0 {
		t.Errorf("%+v uses a store to avoid", v)
	}
}

// Every node has the same counts, in which one store is the emptiest by a little.
func TestRepairsDoNotHerd(t *testing.T) {
	w := &world{t: t}
	w.addNodes(1000, "")
	w.addRanges(500, voters(1, 2, 3), Goal{})
	for i := 3; i < 999; i++ {
		w.stores[i].Replicas = 1
	}
	w.store(3).Dead = true
	c, sent := NewCluster(w.stores), map[rangedesc.StoreID]int{}
	for _, r := range w.ranges {
		sent[c.Repair(r, nil).To.Voters[2]]++
	}
	if n := sent[1000]; n < 5 || n > 50 {
		t.Errorf("the emptiest store got %d of 500 repairs", n)
	}
}
