package rangetest_test

import (
	"context"
	"fmt"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/rangedesc"
)

var requestCommands = commands{
	"put": func(s *story, l *line) string {
		client, key, value := kv.New(l.client()).Fenced(l.fence()), []byte(l.word()), []byte(l.word())
		return s.act(l, func(ctx context.Context) error { return client.Put(ctx, key, value) })
	},
	"delete": func(s *story, l *line) string {
		client, key := kv.New(l.client()), []byte(l.word())
		return s.act(l, func(ctx context.Context) error { return client.Delete(ctx, key) })
	},
	"get": func(s *story, l *line) string {
		client, key := kv.New(l.client()).From(l.mode()), []byte(l.word())
		return s.call(l, func(ctx context.Context) (string, error) {
			value, _, err := client.Get(ctx, key)
			return pairText(key, value, err)
		})
	},
	"load":  (*story).load,
	"churn": (*story).churn,
	"append": func(s *story, l *line) string {
		client, r := l.client(), rangekit.Request{Span: rangedesc.Point([]byte(l.word())), Payload: []byte(l.word())}
		r.Span.End, r.ID = []byte(l.text("end", string(r.Span.End))), []byte(l.text("id", ""))
		r.Fence = l.fence()
		return s.call(l, func(ctx context.Context) (string, error) {
			value, err := client.Write(ctx, r)
			return pairText(r.Span.Start, value, err)
		})
	},
	"read": func(s *story, l *line) string {
		client, key := l.client(), []byte(l.word())
		return s.call(l, func(ctx context.Context) (string, error) {
			value, err := client.Read(ctx, rangekit.Request{Span: rangedesc.Point(key)})
			return pairText(key, value, err)
		})
	},
}

func pairText(key, value []byte, err error) (string, error) {
	switch {
	case err != nil:
		return "", err
	case value == nil:
		return fmt.Sprintf("%s is absent", key), nil
	default:
		return fmt.Sprintf("%s=%s", key, value), nil
	}
}

// load puts numbered keys under a prefix.
func (s *story) load(l *line) string {
	client, prefix, n, value := kv.New(l.client()), l.word(), l.number("keys", 10), make([]byte, l.number("bytes", 100))
	return s.act(l, func(ctx context.Context) (err error) {
		for i := 0; i < n && err == nil; i++ {
			err = client.Put(ctx, fmt.Appendf(nil, "%s%04d", prefix, i), value)
		}
		return err
	})
}

// churn grows the log of a key's range, and leaves the key absent.
func (s *story) churn(l *line) string {
	client, key, n := kv.New(l.client()), []byte(l.word()), l.number("writes", 50)
	return s.act(l, func(ctx context.Context) error {
		for range n - 1 {
			if err := client.Put(ctx, key, make([]byte, 100)); err != nil {
				return err
			}
		}
		return client.Delete(ctx, key)
	})
}
