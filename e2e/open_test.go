package e2e_test

import (
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
)

func TestBadOptionsTouchNoDirectory(t *testing.T) {
	t.Parallel()
	for cause, spoil := range map[string]func(*rangekit.Options){
		"Machine is required": func(o *rangekit.Options) { o.Machine = nil },
		"Dirs needs":          func(o *rangekit.Options) { o.Dirs = nil },
		"empty name":          func(o *rangekit.Options) { o.Dirs = append(o.Dirs, " ") },
		"twice":               func(o *rangekit.Options) { o.Dirs = append(o.Dirs, o.Dirs[0]+"/") },
		"Options.Listen":      func(o *rangekit.Options) { o.Listen = "127.0.0.1" },
		"Options.Advertise":   func(o *rangekit.Options) { o.Advertise = "0.0.0.0:1" },
		"Options.Join has":    func(o *rangekit.Options) { o.Join = []string{"127.0.0.1:port"} },
		"Options.Locality":    func(o *rangekit.Options) { o.Locality = "europe" },
		"cannot be negative":  func(o *rangekit.Options) { o.CacheBytes = -1 },
		"the limit is 16 TiB": func(o *rangekit.Options) { o.CacheBytes = 1 << 62 },
		"call Init once":      func(*rangekit.Options) {},
	} {
		o := options(t, 1)
		dir := o.Dirs[0]
		spoil(&o)
		wantError(t, tryOpen(t, o), nil, cause)
		if _, err := os.Stat(dir); !os.IsNotExist(err) {
			t.Errorf("%s: the directory was made", cause)
		}
	}
	wantError(t, tryDial(t, rangekit.DialOptions{}), nil, "at least one node")
	wantError(t, tryDial(t, rangekit.DialOptions{Addrs: []string{"127.0.0.1"}}), nil, "host:port")
}

// The port is held, so an Open that went as far as binding would fail on that instead.
func TestWildcardIsRefusedBeforeBinding(t *testing.T) {
	t.Parallel()
	held, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	defer func() { check(t, held.Close()) }()
	_, port, _ := net.SplitHostPort(held.Addr().String())
	for _, host := range []string{"", "0.0.0.0", "::"} {
		o := options(t, 1)
		check(t, rangekit.Init(o.Dirs[0]))
		o.Listen = net.JoinHostPort(host, port)
		wantError(t, tryOpen(t, o), rangekit.ErrRefused, "TLS", "Insecure")
		o.Advertise = held.Addr().String()
		wantError(t, tryOpen(t, o), rangekit.ErrRefused, "TLS", "Insecure")
		o.Advertise, o.Insecure = "", true
		wantError(t, tryOpen(t, o), nil, "Options.Advertise")
	}
}

func TestLockedDirectory(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	dir, link := c.options[0].Dirs[0], filepath.Join(t.TempDir(), "link")
	check(t, os.Symlink(dir, link))
	here, err := os.Getwd()
	check(t, err)
	relative, err := filepath.Rel(here, dir)
	check(t, err)
	for _, name := range []string{dir, link, relative} {
		wantError(t, tryOpen(t, rangekit.Options{Dirs: []string{name}, Machine: testMachine{}}), nil, "locked", name)
		wantError(t, rangekit.Init(name), nil, "locked")
	}
	put(t, c.nodes[0].Client, "a", "1")
	c.stop(0)
	wantValue(t, open(t, rangekit.Options{Dirs: []string{link}, Machine: testMachine{}}).Client, "a", "1")
}

func TestDirectoryThatIsNotOursIsLeftAlone(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	for cause, file := range map[string]string{"foreign": "thesis.tex", "newer format 99": "RANGEKIT"} {
		o := options(t, 1, c.nodes[0].Addr())
		dir := t.TempDir()
		o.Dirs = append(o.Dirs, dir)
		check(t, os.WriteFile(filepath.Join(dir, file), []byte("rangekit store format 99\n"), 0o600))
		wantError(t, rangekit.Init(dir), nil, cause, dir)
		wantError(t, tryOpen(t, o), nil, cause, dir)
		files, err := os.ReadDir(dir)
		if _, missing := os.Stat(o.Dirs[0]); err != nil || len(files) != 1 || missing == nil {
			t.Errorf("%s: something was written: %v, %v, %v", cause, files, err, missing)
		}
	}
	awaitStores(t, c.nodes[0].Client, health, "n1/s1")
}

func TestJournalThatWasEmptiedAfterCloseIsRefused(t *testing.T) {
	t.Parallel()
	o := options(t, 1)
	check(t, rangekit.Init(o.Dirs[0]))
	n := open(t, o)
	put(t, n.Client, "k", "v")
	check(t, n.Close())
	check(t, os.Truncate(filepath.Join(o.Dirs[0], "journal", "1.log"), 0))
	wantError(t, tryOpen(t, o), nil, "journal is damaged", "wipe")
}

func TestInitOnAUsedDirectory(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1, 1)
	put(t, c.nodes[0].Client, "a", "1")
	c.stop(1, 0)
	wantError(t, rangekit.Init(c.options[0].Dirs[0]), nil, "already in use", "s1")
	wantError(t, rangekit.Init(c.options[1].Dirs[0]), nil, "already in use", "s2")
	wantError(t, rangekit.Init(" "), nil, "no directory")
	c.restart(0)
	wantValue(t, c.nodes[0].Client, "a", "1")
}

func TestDirectoriesThatDoNotBelongTogether(t *testing.T) {
	t.Parallel()
	c, other, twin := startCluster(t, 1, 1), t.TempDir(), t.TempDir()
	c.stop(1, 0)
	first := c.options[0].Dirs[0]
	check(t, rangekit.Init(other))
	check(t, os.CopyFS(twin, os.DirFS(first)))
	for cause, dir := range map[string]string{"another cluster": other, "belongs to node": c.options[1].Dirs[0], "copies of one store": twin} {
		wantError(t, tryOpen(t, rangekit.Options{Dirs: []string{first, dir}, Machine: testMachine{}}), nil, cause, dir)
	}
}

func TestPeerOfAnotherCluster(t *testing.T) {
	t.Parallel()
	ours, theirs := startCluster(t, 1, 1), startCluster(t, 1)
	both := []string{ours.nodes[0].Addr(), theirs.nodes[0].Addr()}
	wantError(t, tryDial(t, rangekit.DialOptions{Addrs: both}), rangekit.ErrRefused, "another cluster")
	wantError(t, tryOpen(t, options(t, 1, both...)), rangekit.ErrRefused, "another cluster")
	ours.stop(1)
	o := ours.options[1]
	o.Listen, o.Join = "", both[1:]
	ours.options[1] = o
	ours.restart(1) // One bad seed is not fatal.
	awaitStores(t, ours.nodes[0].Client, health, "n1/s1 n2/s2")
	awaitStores(t, dial(t, rangekit.DialOptions{Addrs: append(both, ours.nodes[1].Addr())}), health, "n1/s1 n2/s2")
	awaitStores(t, theirs.nodes[0].Client, health, "n1/s1")
}

func TestClientDoesNotFollowAnAddressIntoAnotherCluster(t *testing.T) {
	t.Parallel()
	ours, theirs := startCluster(t, 1), &testCluster{t: t}
	client := ours.dial()
	put(t, client, "a", "ours")
	ours.stop(0)
	o := options(t, 1)
	o.Listen = ours.nodes[0].Addr()
	theirs.add(o)
	wantError(t, errOf(client.Write(within(t, time.Second), request("a", "=ours"))), rangekit.ErrUnavailable)
	wantValue(t, theirs.nodes[0].Client, "a", "")
}
