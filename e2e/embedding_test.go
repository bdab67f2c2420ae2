package e2e_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/rangetest"
)

func TestEmbeddingPageShowsThisFile(t *testing.T) {
	page, err := os.ReadFile("../docs/embedding.md")
	check(t, err)
	file, err := os.ReadFile("embedding_test.go")
	check(t, err)
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	if len(blocks) == 0 {
		t.Fatal("the page has no Go blocks")
	}
	outdented := strings.ReplaceAll(string(file), "\n\t", "\n")
	for _, block := range blocks {
		if code := block[1]; !strings.Contains(string(file), code) && !strings.Contains(outdented, code) {
			t.Errorf("this block of docs/embedding.md is not in embedding_test.go:\n%s", code)
		}
	}
}

// Counters keeps one number for each key.
type Counters struct{}

var ErrOverdrawn = errors.New("overdrawn")

func (Counters) Apply(rw rangekit.ReadWriter, cmd []byte) ([]byte, error) {
	delta, err := strconv.Atoi(string(cmd))
	if err != nil {
		return nil, err
	}
	key := rw.Span().Start
	old, _, err := rw.Get(key)
	if err != nil {
		return nil, err
	}
	sum, _ := strconv.Atoi(string(old)) // No value is zero.
	if sum += delta; sum < 0 {
		return nil, ErrOverdrawn
	}
	value := strconv.AppendInt(nil, int64(sum), 10)
	return value, rw.Set(key, value)
}

func (Counters) Query(r rangekit.Reader, _ []byte) ([]byte, error) {
	value, _, err := r.Get(r.Span().Start)
	return value, err
}

// These name a directory and hosts that a test does not own, so they are only compiled.
var _, _ = initCluster, serve

func initCluster() error {
	// Once for the cluster, on one machine. Never on each start.
	if err := rangekit.Init("/data/a"); err != nil {
		return err
	}
	return nil
}

func serve(ctx context.Context, tlsConfig *tls.Config) (err error) {
	// On each start, on every machine.
	node, err := rangekit.Open(ctx, rangekit.Options{
		Dirs:     []string{"/data/a"},
		Listen:   "node1.example:7100",
		Join:     []string{"node1.example:7100", "node2.example:7100", "node3.example:7100"},
		Machine:  Counters{},
		Locality: "region=eu,zone=a",
		TLS:      tlsConfig,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, node.Close()) }()
	return node.WaitReplicated(ctx)
}

func depositAndRead(ctx context.Context, client *rangekit.Client) ([]byte, error) {
	alice := rangedesc.Point([]byte("alice"))
	_, err := client.Write(ctx, rangekit.Request{Span: alice, Payload: []byte("5"), ID: []byte("order-17")})
	if err != nil {
		return nil, err
	}
	return client.Read(ctx, rangekit.Request{Span: alice})
}

// cartOf maps "alice/pears" to "alice/". It may be given any key.
func cartOf(key []byte) []byte {
	if i := bytes.IndexByte(key, '/'); i >= 0 {
		return key[:i+1]
	}
	return key
}

func eachPage(ctx context.Context, client *rangekit.Client, visit func([]byte)) error {
	for span := (&rangedesc.Span{}); span != nil; {
		page, rest, err := client.ReadPage(ctx, rangekit.Request{Span: *span})
		if err != nil {
			return err
		}
		visit(page)
		span = rest
	}
	return nil
}

func TestDepositSurvivesACrash(t *testing.T) {
	rangetest.Run(t, rangetest.Options{Machine: Counters{}}, func(t *testing.T, c *rangetest.Cluster) {
		deposit := rangekit.Request{Span: rangedesc.Point([]byte("alice")), Payload: []byte("5"), ID: []byte("order-17")}
		for _, store := range c.Stores() {
			if out, err := c.Client().Write(t.Context(), deposit); err != nil || string(out) != "5" {
				t.Fatalf("got %q, %v", out, err)
			}
			c.Crash(store)
			time.Sleep(time.Minute) // This takes no real time.
			c.Start(store)
		}
	})
}

func TestEmbeddingRequests(t *testing.T) {
	rangetest.Run(t, rangetest.Options{Machine: Counters{}, SplitKey: cartOf}, func(t *testing.T, c *rangetest.Cluster) {
		ctx, client := t.Context(), c.Client()
		for range 2 {
			if got, err := depositAndRead(ctx, client); err != nil || string(got) != "5" {
				t.Fatalf("got %q, %v", got, err)
			}
		}
		if _, err := client.Write(ctx, request("alice", "-6")); !errors.Is(err, ErrOverdrawn) {
			t.Errorf("overdrawing gave %v", err)
		}

		// Counters reads the first key of each page, which shows where the splits fell.
		check(t, errOf(client.Write(ctx, request("bob/", "7"))))
		check(t, client.Split(ctx, []byte("alice"), []byte("bob/pears")))
		var pages []string
		check(t, eachPage(ctx, client, func(page []byte) { pages = append(pages, string(page)) }))
		if want := []string{"", "5", "7"}; !slices.Equal(pages, want) {
			t.Errorf("got the pages %q, want %q", pages, want)
		}
	})
}
