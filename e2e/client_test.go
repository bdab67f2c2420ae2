package e2e_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/rangedesc"
	"github.com/rangekit/rangekit/scatter"
)

func span(start, end string) rangedesc.Span {
	return rangedesc.Span{Start: []byte(start), End: []byte(end)}
}

func TestLargeValuesAreWrittenAndMoved(t *testing.T) {
	c := startCluster(t, 1, 1, 1)
	dialled, value := c.dial(), make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value)
	place(t, dialled, "", 1, 2)
	put(t, dialled, "a", string(value))
	put(t, c.nodes[0].Client, "b", string(value[1:]))
	place(t, dialled, "", 3)
	wantValue(t, c.nodes[2].Client, "a", string(value))
	wantValue(t, dialled, "b", string(value[1:]))
	if got, want := rangeAt(t, dialled, "a").Bytes, int64(2*len(value)+1); got != want {
		t.Errorf("the range has %d bytes, want %d", got, want)
	}
}

func TestSizeLimits(t *testing.T) {
	eachClient(t, []int{1}, func(t *testing.T, _ *testCluster, client *rangekit.Client) {
		ctx, longest := t.Context(), strings.Repeat("k", rangekit.MaxKeyBytes)
		withID := func(size int) rangekit.Request {
			r := request("id", "+")
			r.ID = make([]byte, size)
			return r
		}
		put(t, client, longest, "1")
		check(t, client.Split(ctx, []byte(longest)))
		wantValue(t, client, longest, "1")
		check(t, errOf(client.Write(ctx, withID(rangekit.MaxIDBytes))))

		tooLong, tooBig := []byte(longest+"k"), request("a", "=")
		tooBig.Payload = append(tooBig.Payload, make([]byte, rangekit.MaxPayloadBytes)...)
		for cause, r := range map[string]rangekit.Request{
			"key has 8193":       request(string(tooLong), "=1"),
			"key has 8194":       {Span: span(longest, "l"), Payload: []byte("k" + longest + "\x00\x00")},
			"payload has":        tooBig,
			"request ID has 257": withID(rangekit.MaxIDBytes + 1),
			"value has":          request("a", fmt.Sprint("v", rangekit.MaxPayloadBytes+1)),
			"result has":         request("a", fmt.Sprint("r", rangekit.MaxPayloadBytes+1)),
		} {
			wantError(t, errOf(client.Write(ctx, r)), rangekit.ErrTooLarge, cause, "the limit is")
		}
		for _, err := range []error{
			errOf(client.Read(ctx, tooBig)),
			errOf(client.Ranges(ctx, rangedesc.Point(tooLong))),
			client.Split(ctx, []byte("b"), tooLong),
			client.TransferLeader(ctx, tooLong, 1),
			client.Relocate(ctx, tooLong, rangedesc.Placement{Voters: stores{1}}),
		} {
			wantError(t, err, rangekit.ErrTooLarge, "the limit is")
		}
		wantValue(t, client, "a", "")
		wantValue(t, client, "id", "1")
		if ranges := allRanges(t, client); len(ranges) != 2 {
			t.Errorf("got %d ranges, want 2", len(ranges))
		}
	})
}

func TestLargestPayloadAndWrite(t *testing.T) {
	client := startCluster(t, 1).dial()
	value := strings.Repeat("v", rangekit.MaxPayloadBytes-1)
	put(t, client, "a", value)
	tooMany := request("a", fmt.Sprint("w", rangekit.MaxWriteBytes/rangekit.MaxPayloadBytes+1))
	wantError(t, errOf(client.Write(t.Context(), tooMany)), rangekit.ErrTooLarge, "sum of the command's writes")
	wantValue(t, client, "a", value)
}

func TestRequestErrors(t *testing.T) {
	t.Parallel()
	eachClient(t, []int{1}, func(t *testing.T, _ *testCluster, client *rangekit.Client) {
		ctx := t.Context()
		check(t, client.Split(ctx, []byte("m")))
		for bad, want := range map[*rangekit.Request]error{
			{}:                     rangekit.ErrInvalidRequest,
			{Span: span("b", "a")}: rangekit.ErrInvalidRequest,
			{Span: span("a", "z")}: rangekit.ErrSpansRanges,
		} {
			wantError(t, errOf(client.Read(ctx, *bad)), want)
			bad.Payload = []byte("=1")
			wantError(t, errOf(client.Write(ctx, *bad)), want)
		}
		wantError(t, errOf(client.Write(ctx, request("a", "kb"))), rangekit.ErrOutOfSpan, `"b"`)
		wantError(t, errOf(client.Read(ctx, request("a", "fail"))), errNoCredit, "asking")

		for _, err := range []error{
			errOf(client.Write(ctx, request("a", "!1"))),
			errOf(client.Write(ctx, request("a", "?"))),
			errOf(client.Read(ctx, request("a", "panic"))),
		} {
			if _, ok := errors.AsType[*rangekit.MachineError](err); !ok || errors.Is(err, rangekit.ErrUnavailable) {
				t.Errorf("%v should be the machine's error and no other", err)
			}
		}
		if r := rangeAt(t, client, "a"); r.Bytes != 0 {
			t.Errorf("failed writes left %d bytes", r.Bytes)
		}
	})
}

func TestWriteWithAnIDAppliesOnce(t *testing.T) {
	t.Parallel()
	eachClient(t, []int{1, 1}, func(t *testing.T, _ *testCluster, client *rangekit.Client) {
		r := request("n", "+")
		r.ID = []byte("once")
		for _, between := range []func(){
			func() {},
			func() { check(t, client.Split(t.Context(), []byte("m"))) },
			func() { place(t, client, "n", 2) },
		} {
			between()
			if got, err := client.Write(t.Context(), r); err != nil || string(got) != "1" {
				t.Fatalf("got %q, %v, want the first result", got, err)
			}
		}
		wantValue(t, client, "n", "1")
	})
}

func TestReadPageStopsAtEachBoundary(t *testing.T) {
	t.Parallel()
	eachClient(t, []int{1}, func(t *testing.T, _ *testCluster, client *rangekit.Client) {
		putAll(t, client, bytes.Fields([]byte("a b c d e")))
		check(t, client.Split(t.Context(), []byte("c"), []byte("d")))
		var pages []string
		for rest := new(rangedesc.Span); rest != nil; {
			page, next, err := client.ReadPage(t.Context(), rangekit.Request{Span: *rest, Payload: []byte("keys")})
			check(t, err)
			pages, rest = append(pages, string(page)), next
		}
		if got := strings.Join(pages, " "); got != "ab c de" {
			t.Errorf("the pages are %q", got)
		}
	})
}

func scribble(buffers ...[]byte) {
	for _, b := range buffers {
		clear(b[:cap(b)])
	}
}

func scribbleOn(descs ...rangedesc.Descriptor) {
	for _, d := range descs {
		scribble(d.Span.Start, d.Span.End)
		clear(d.Replicas)
	}
}

func TestCallerMayReuseRequestBuffers(t *testing.T) {
	t.Parallel()
	eachClient(t, []int{1, 1, 1}, func(t *testing.T, _ *testCluster, client *rangekit.Client) {
		keys := numbered(300)
		place(t, client, "", 1, 2, 3)
		forAll(t, keys, func(key string) error { // At once, so that they share entries and frames.
			for _, id := range []string{"", key, key} {
				r := request(key, "e"+key)
				r.ID = []byte(id)
				echo, err := client.Write(t.Context(), r)
				if err != nil || string(echo) != key {
					return errors.Join(err, fmt.Errorf("%q was echoed as %q", key, echo))
				}
				scribble(echo, r.Span.End, r.Payload, r.ID)
			}
			value, err := client.Read(t.Context(), request(key, ""))
			scribble(value)
			return err
		})
		for _, leader := range (stores{1, 2, 3}) {
			check(t, client.TransferLeader(t.Context(), nil, leader))
			wantAll(t, client, keys)
		}
	})
}

func TestCallerMayChangeDescriptors(t *testing.T) {
	t.Parallel()
	eachClient(t, []int{1, 1}, func(t *testing.T, _ *testCluster, client *rangekit.Client) {
		ctx, bounds := t.Context(), [][]byte{[]byte("t"), []byte("g")}
		stale := rangeAt(t, client, "m").Desc
		check(t, client.Split(ctx, bounds...))
		if string(bounds[0]) != "t" {
			t.Error("Split reordered its caller's keys")
		}
		scribble(bounds...)

		add, expected := rangedesc.Change{Type: rangedesc.AddVoter, StoreID: 2}, rangeAt(t, client, "m").Desc
		changed, err := client.ChangeReplicas(ctx, expected, add)
		check(t, err)
		want := fmt.Sprint(allRanges(t, client))
		_, rest, err := client.ReadPage(ctx, rangekit.Request{Span: span("m", "z")})
		check(t, err)
		report, err := client.Scatter(ctx, span("g", "t"), scatter.Options{KeepLeaders: true})
		check(t, err)
		conflict, ok := errors.AsType[*rangekit.DescriptorChangedError](errOf(client.ChangeReplicas(ctx, stale, add)))
		if !ok {
			t.Fatal("a stale descriptor gave no DescriptorChangedError")
		}
		scribble(rest.Start, rest.End)
		scribbleOn(expected, changed, rangeAt(t, client, "m").Desc, report.Ranges[0].Before, report.Ranges[0].After, conflict.Expected, conflict.Actual)

		if got := fmt.Sprint(allRanges(t, client)); got != want || !strings.Contains(got, `["g", "t")`) {
			t.Errorf("the ranges were %s, and are %s", want, got)
		}
		putAll(t, client, bytes.Fields([]byte("a m z")))
	})
}
