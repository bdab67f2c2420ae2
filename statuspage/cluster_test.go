//go:build chromium

package statuspage

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/internal/node"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
)

// cluster is real nodes on loopback, which move nothing by themselves unless told to.
// Its client is that of the first node.
type cluster struct {
	*rangekit.Client
	t      *testing.T
	adjust func(i int, o *rangekit.Options)
	nodes  []*rangekit.Node
	dirs   map[rangedesc.StoreID]string
	// failing is the directory in which writes fail.
	failing atomic.Pointer[string]
	// background has the goroutines that end with the test's context.
	background sync.WaitGroup
}

// newCluster starts a node for each count of stores. adjust may be nil.
func newCluster(t *testing.T, adjust func(i int, o *rangekit.Options), stores ...int) *cluster {
	c := &cluster{t: t, adjust: adjust, dirs: map[rangedesc.StoreID]string{}}
	for _, n := range stores {
		c.add(n)
	}
	c.Client = c.nodes[0].Client
	t.Cleanup(c.background.Wait)
	return c
}

// add starts one more node.
func (c *cluster) add(stores int) {
	i := len(c.nodes)
	o := rangekit.Options{Machine: kv.Machine{}, Manual: true, CacheBytes: 4 << 20, Locality: fmt.Sprintf("region=eu,zone=%c", 'a'+i/2)}
	for range stores {
		o.Dirs = append(o.Dirs, c.t.TempDir())
	}
	if i == 0 {
		must(c.t, rangekit.Init(o.Dirs[0]))
	} else {
		o.Join = []string{c.nodes[0].Addr()}
	}
	if c.adjust != nil {
		c.adjust(i, &o)
	}
	files := errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(c.inject))
	opened, err := rangekit.Open(node.WithEnv(c.t.Context(), node.Env{FS: files}), o)
	must(c.t, err)
	c.t.Cleanup(func() { must(c.t, opened.Close()) })
	for i, id := range opened.StoreIDs() {
		c.dirs[id] = o.Dirs[i]
	}
	c.nodes = append(c.nodes, opened)
}

func (c *cluster) inject(op errorfs.Op) error {
	dir := c.failing.Load()
	if dir != nil && op.Kind.ReadOrWrite() == errorfs.OpIsWrite && op.Kind != errorfs.OpFileClose && strings.HasPrefix(op.Path, *dir) {
		return errorfs.ErrInjected
	}
	return nil
}

// failDisk makes every write to a store's journal fail from now on.
func (c *cluster) failDisk(store rangedesc.StoreID) {
	c.failing.Store(new(filepath.Join(c.dirs[store], "journal")))
}

// stop takes nodes that count from one.
func (c *cluster) stop(nodes ...int) {
	for _, n := range nodes {
		must(c.t, c.nodes[n-1].Close())
	}
}

func on(voters ...rangedesc.StoreID) rangedesc.Placement { return rangedesc.Placement{Voters: voters} }

// place makes a range begin at start, and moves it. It returns the range's ID.
func (c *cluster) place(start string, to rangedesc.Placement) rangedesc.RangeID {
	c.t.Helper()
	if start != "" {
		must(c.t, c.Split(c.t.Context(), []byte(start)))
	}
	must(c.t, c.Relocate(c.t.Context(), []byte(start), to))
	return c.rangeOf(start)
}

func (c *cluster) rangeOf(key string) rangedesc.RangeID {
	c.t.Helper()
	ranges, err := c.Ranges(c.t.Context(), rangedesc.Point([]byte(key)))
	must(c.t, err)
	return ranges[0].Desc.RangeID
}

// split cuts at the keys that format gives for the numbers from 1 to n.
func (c *cluster) split(format string, n int) {
	c.t.Helper()
	var keys [][]byte
	for i := range n {
		keys = append(keys, fmt.Appendf(nil, format, i+1))
	}
	must(c.t, c.Split(c.t.Context(), keys...))
}

// fill writes data that does not compress, under keys that begin with prefix.
func (c *cluster) fill(prefix string, kib int) {
	c.t.Helper()
	value := make([]byte, 64<<10)
	for left := kib << 10; left > 0; left -= len(value) {
		_, _ = rand.Read(value)
		must(c.t, kv.New(c.Client).Put(c.t.Context(), fmt.Append([]byte(prefix), left), value[:min(left, len(value))]))
	}
}

// selfSigned returns a configuration whose one certificate is both the authority's and every node's.
func selfSigned(t *testing.T, expiry time.Time) *tls.Config {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{
		NotAfter: expiry, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	certificate, err := x509.ParseCertificate(der)
	must(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(certificate)
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}}
}

// faulty is the kv machine on a node where a command that mentions "halt" or "hang" does so.
type faulty struct {
	kv.Machine
	hangs context.Context // Until it ends.
}

func (m faulty) Apply(rw rangekit.ReadWriter, cmd []byte) ([]byte, error) {
	if strings.Contains(string(cmd), "halt") {
		return nil, fmt.Errorf("%w: %s", rangekit.ErrHalt, hostile)
	}
	if strings.Contains(string(cmd), "hang") {
		<-m.hangs.Done()
	}
	return m.Machine.Apply(rw, cmd)
}
