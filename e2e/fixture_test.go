package e2e_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type stores = []rangedesc.StoreID

var errNoCredit = errors.New("no credit")

// testMachine works on the first key of a request's span. A command or a query
// is one letter and its argument.
type testMachine struct{}

func (testMachine) Apply(rw rangekit.ReadWriter, cmd []byte) ([]byte, error) {
	key, arg := rw.Span().Start, cmd[1:]
	size, _ := strconv.Atoi(string(arg[:min(len(arg), 10)]))
	switch cmd[0] {
	case '=': // Set.
		return nil, rw.Set(key, arg)
	case 'e': // Set, and return the store's own memory.
		err := rw.Set(key, arg)
		value, _, failed := rw.Get(key)
		return value, errors.Join(err, failed)
	case '+': // Count.
		old, _, err := rw.Get(key)
		n, _ := strconv.Atoi(string(old))
		next := []byte(strconv.Itoa(n + 1))
		return next, errors.Join(err, rw.Set(key, next))
	case '!': // Set, and then fail.
		return nil, errors.Join(rw.Set(key, arg), fmt.Errorf("paying: %w", errNoCredit))
	case 'k': // Set another key.
		return nil, rw.Set(arg, nil)
	case 'v': // Set a value of this size.
		return nil, rw.Set(key, make([]byte, size))
	case 'r': // Set, and return a result of this size.
		return make([]byte, size), rw.Set(key, arg)
	case 'w': // Write this many values of the largest size.
		value := make([]byte, rangekit.MaxPayloadBytes)
		for range size {
			if err := rw.Set(key, value); err != nil {
				return nil, err
			}
		}
		return nil, nil
	default:
		return nil, rangekit.ErrUnavailable // As a machine that calls another cluster might.
	}
}

func (testMachine) Query(r rangekit.Reader, query []byte) (out []byte, err error) {
	switch string(query) {
	case "":
		out, _, err = r.Get(r.Span().Start)
	case "keys":
		err = r.Scan(r.Span(), func(key, _ []byte) bool { out = append(out, key...); return true })
	case "fail":
		err = fmt.Errorf("asking: %w", errNoCredit)
	default:
		panic("unknown query")
	}
	return out, err
}

// testCluster is nodes on loopback and real directories, closed when the test ends.
type testCluster struct {
	t       *testing.T
	nodes   []*rangekit.Node
	options []rangekit.Options
}

// startCluster starts a node for each count of stores. IDs follow that order,
// and the one range is on s1.
func startCluster(t *testing.T, storesPerNode ...int) *testCluster {
	t.Helper()
	c := &testCluster{t: t}
	for _, n := range storesPerNode {
		c.add(options(t, n))
	}
	return c
}

func options(t *testing.T, dirs int, join ...string) rangekit.Options {
	o := rangekit.Options{Machine: testMachine{}, Manual: true, Join: join}
	for range dirs {
		o.Dirs = append(o.Dirs, filepath.Join(t.TempDir(), "store"))
	}
	return o
}

// add starts the first node, or else joins one through the last.
func (c *testCluster) add(o rangekit.Options) *rangekit.Node {
	c.t.Helper()
	if len(c.nodes) == 0 {
		check(c.t, rangekit.Init(o.Dirs[0]))
	} else {
		o.Join = []string{c.nodes[len(c.nodes)-1].Addr()}
	}
	n := open(c.t, o)
	o.Listen, o.Join = n.Addr(), nil
	c.nodes, c.options = append(c.nodes, n), append(c.options, o)
	return n
}

func (c *testCluster) stop(nodes ...int) {
	c.t.Helper()
	for _, i := range nodes {
		check(c.t, c.nodes[i].Close())
	}
}

// restart opens a stopped node on a new port, and has it join the given nodes.
func (c *testCluster) restart(i int, join ...int) {
	c.t.Helper()
	o := c.options[i]
	o.Listen = ""
	for _, j := range join {
		o.Join = append(o.Join, c.nodes[j].Addr())
	}
	c.nodes[i] = open(c.t, o)
}

func (c *testCluster) dial() *rangekit.Client {
	c.t.Helper()
	var o rangekit.DialOptions
	for _, n := range c.nodes {
		o.Addrs = append(o.Addrs, n.Addr())
	}
	return dial(c.t, o)
}

// eachClient runs test on a new cluster twice: inside its first node, where
// calls to s1 cross no wire, and dialled.
func eachClient(t *testing.T, storesPerNode []int, test func(*testing.T, *testCluster, *rangekit.Client)) {
	t.Helper()
	t.Run("embedded", func(t *testing.T) {
		c := startCluster(t, storesPerNode...)
		test(t, c, c.nodes[0].Client)
	})
	t.Run("dialled", func(t *testing.T) {
		c := startCluster(t, storesPerNode...)
		test(t, c, c.dial())
	})
}

func open(t *testing.T, o rangekit.Options) *rangekit.Node {
	t.Helper()
	n, err := rangekit.Open(t.Context(), o)
	check(t, err)
	t.Cleanup(func() { check(t, n.Close()) })
	return n
}

func dial(t *testing.T, o rangekit.DialOptions) *rangekit.Client {
	t.Helper()
	client, err := rangekit.Dial(t.Context(), o)
	check(t, err)
	t.Cleanup(func() { check(t, client.Close()) })
	return client
}

// tryOpen and tryDial are for calls that should fail, and not by running out of time.
func tryOpen(t *testing.T, o rangekit.Options) error {
	t.Helper()
	n, err := rangekit.Open(within(t, 10*time.Second), o)
	if err == nil {
		check(t, n.Close())
	}
	return prompt(t, err)
}

func tryDial(t *testing.T, o rangekit.DialOptions) error {
	t.Helper()
	client, err := rangekit.Dial(within(t, 10*time.Second), o)
	if err == nil {
		check(t, client.Close())
	}
	return prompt(t, err)
}

func prompt(t *testing.T, err error) error {
	t.Helper()
	if errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("it ran out of time, and should have been refused: %v", err)
	}
	return err
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func errOf[T any](_ T, err error) error { return err }

// wantError checks that err is of class, unless that is nil, and names each cause.
func wantError(t *testing.T, err, class error, causes ...string) {
	t.Helper()
	if err == nil || class != nil && !errors.Is(err, class) ||
		slices.ContainsFunc(causes, func(cause string) bool { return !strings.Contains(err.Error(), cause) }) {
		t.Errorf("got the error %.300v, want one of class %v that says %q", err, class, causes)
	}
}

func request(key, payload string) rangekit.Request {
	return rangekit.Request{Span: rangedesc.Point([]byte(key)), Payload: []byte(payload)}
}

func put(t *testing.T, client *rangekit.Client, key, value string) {
	t.Helper()
	check(t, errOf(client.Write(t.Context(), request(key, "="+value))))
}

func wantValue(t *testing.T, client *rangekit.Client, key, want string) {
	t.Helper()
	got, err := client.Read(t.Context(), request(key, ""))
	if check(t, err); string(got) != want {
		t.Errorf("%.40q is %.40q (%d bytes), want %.40q (%d bytes)", key, got, len(got), want, len(want))
	}
}

func numbered(n int) (keys [][]byte) {
	for i := range n {
		keys = append(keys, fmt.Appendf(nil, "k%05d", i))
	}
	return keys
}

// putAll gives each key itself as its value, and wantAll checks for that.
func putAll(t *testing.T, client *rangekit.Client, keys [][]byte) {
	t.Helper()
	forAll(t, keys, func(key string) error { return errOf(client.Write(t.Context(), request(key, "="+key))) })
}

func wantAll(t *testing.T, client *rangekit.Client, keys [][]byte) {
	t.Helper()
	forAll(t, keys, func(key string) error {
		got, err := client.Read(t.Context(), request(key, ""))
		if err == nil && !bytes.Equal(got, []byte(key)) {
			err = fmt.Errorf("%q is %q", key, got)
		}
		return err
	})
}

func forAll(t *testing.T, keys [][]byte, do func(key string) error) {
	t.Helper()
	var g errgroup.Group
	g.SetLimit(64)
	for _, key := range keys {
		g.Go(func() error { return do(string(key)) })
	}
	check(t, g.Wait())
}

func allRanges(t *testing.T, client *rangekit.Client) []rangekit.RangeInfo {
	t.Helper()
	ranges, err := client.Ranges(t.Context(), rangedesc.Span{})
	check(t, err)
	return ranges
}

func rangeAt(t *testing.T, client *rangekit.Client, key string) rangekit.RangeInfo {
	t.Helper()
	ranges, err := client.Ranges(t.Context(), rangedesc.Point([]byte(key)))
	check(t, err)
	return ranges[0]
}

// place relocates the range that holds key, and checks that it is there.
func place(t *testing.T, client *rangekit.Client, key string, voters ...rangedesc.StoreID) {
	t.Helper()
	check(t, client.Relocate(t.Context(), []byte(key), rangedesc.Placement{Voters: voters}))
	wantPlace(t, client, key, rangedesc.Placement{Voters: voters})
}

func wantPlace(t *testing.T, client *rangekit.Client, key string, want rangedesc.Placement) {
	t.Helper()
	if r := rangeAt(t, client, key); r.Desc.Changing() || !r.Desc.Placement(0).SameStores(want) || r.Leader != want.Voters[0] {
		t.Fatalf("got %v, want it settled at %v", r, want)
	}
}

// awaitStores waits until the stores, each written by show, are want. The public
// API has no event for that, so it asks again and again.
func awaitStores(t *testing.T, client *rangekit.Client, show func(rangekit.StoreInfo) string, want string) {
	t.Helper()
	ctx, again := within(t, 10*time.Second), time.Tick(10*time.Millisecond)
	for got := []string(nil); strings.Join(got, " ") != want; <-again {
		infos, err := client.Stores(ctx)
		if err != nil {
			t.Fatalf("the stores are %v, want %s: %v", got, want, err)
		}
		got = nil
		for _, s := range infos {
			got = append(got, show(s))
		}
	}
}

func health(s rangekit.StoreInfo) string {
	return fmt.Sprintf("%v/%v%s", s.Node, s.ID, map[bool]string{false: ":down"}[s.Live])
}

func replicaCount(s rangekit.StoreInfo) string { return strconv.Itoa(s.Replicas) }
