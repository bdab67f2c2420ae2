package e2e_test

import (
	"archive/zip"
	"os"
	"testing"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
)

const (
	testMachineName = "github.com/rangekit/rangekit/e2e_test.testMachine"
	kvName          = "github.com/rangekit/rangekit/kv.Machine"
)

// renamed is testMachine after its type has been renamed.
type renamed struct{ testMachine }

func TestAnotherMachineIsRefusedAtJoinAndAtOpen(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, 1)
	put(t, c.nodes[0].Client, "a", "1")
	stranger := options(t, 1, c.nodes[1].Addr())
	stranger.Machine = kv.Machine{}
	wantError(t, tryOpen(t, stranger), rangekit.ErrWrongMachine, testMachineName, kvName)
	awaitStores(t, c.nodes[0].Client, health, "n1/s1 n2/s2")

	c.stop(1, 0)
	for i := range c.options { // Each knows by itself, with no peer up.
		o := &c.options[i]
		o.Listen, o.Machine = "", renamed{}
		wantError(t, tryOpen(t, *o), rangekit.ErrWrongMachine, "e2e_test.renamed", `set Options.MachineName to "`+testMachineName)
	}
	c.options[0].MachineName = " " + testMachineName
	c.options[1].Machine = &testMachine{}
	c.restart(0)
	c.restart(1, 0)
	wantValue(t, c.nodes[1].Client, "a", "1")
	if got := c.dial().MachineName(); got != testMachineName {
		t.Errorf("the cluster's machine is %q", got)
	}
}

func TestReleasedClusterAdoptsItsMachinesName(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	archive, err := zip.OpenReader("testdata/store-v2.zip")
	check(t, err)
	check(t, os.CopyFS(dir, archive))
	check(t, archive.Close())
	o := rangekit.Options{Dirs: []string{dir}, Machine: kv.Machine{}}
	n := open(t, o)
	status, err := n.Status(t.Context(), rangedesc.Span{})
	if check(t, err); status.Protocol != 2 || status.Machine != kvName {
		t.Errorf("the cluster speaks protocol %d, and runs %q", status.Protocol, status.Machine)
	}
	check(t, n.Close())
	o.Machine = testMachine{}
	wantError(t, tryOpen(t, o), rangekit.ErrWrongMachine, testMachineName, kvName)
}
