package main

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/cockroachdb/errors"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/statuspage"
)

// website is what start --http serves.
type website struct {
	listener net.Listener
	metrics  *prometheus.Registry
	mux      *http.ServeMux
}

func newWebsite(ctx context.Context, addr string) (*website, error) {
	if host, _, err := net.SplitHostPort(addr); err != nil || host == "" {
		return nil, errorf("%q is not a port, or of the form host:port", addr)
	}
	metrics := prometheus.NewRegistry()
	metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr)
	return &website{listener, metrics, http.NewServeMux()}, err
}

func (w *website) close() { _ = w.listener.Close() } // After serve, it is closed already.

// addProbes has the site answer for a node's health and readiness.
func (w *website) addProbes(node *rangekit.Node) {
	w.mux.HandleFunc("GET /healthz", func(out http.ResponseWriter, _ *http.Request) { answerProbe(out, node.Healthy()) })
	w.mux.HandleFunc("GET /readyz", func(out http.ResponseWriter, r *http.Request) { answerProbe(out, node.Ready(r.Context())) })
}

// answerProbe answers with 200, or with 503 and the cause.
func answerProbe(w http.ResponseWriter, err error) {
	w.Header().Set("Cache-Control", "no-store")
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = io.WriteString(w, "ok\n") // The prober may have left.
}

// serve returns nil once ctx ends.
func (w *website) serve(ctx context.Context, c *rangekit.Client, log *slog.Logger) error {
	w.mux.Handle("/{$}", statuspage.Handler(c))
	w.mux.Handle("GET /metrics", promhttp.HandlerFor(w.metrics, promhttp.HandlerOpts{}))
	server := &http.Server{
		Handler: w.mux, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: time.Minute,
	}
	if addr, ok := w.listener.Addr().(*net.TCPAddr); ok && addr.IP.IsLoopback() {
		server.Handler = localOnly(w.mux)
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })() // No request changes anything.
	if err := server.Serve(w.listener); !errors.Is(err, http.ErrServerClosed) {
		return errors.Wrap(err, "--http")
	}
	return nil
}

// localOnly refuses requests for other hosts, so that a web site cannot read the
// page through the operator's browser by pointing its own name at loopback.
func localOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if host := (&url.URL{Host: r.Host}).Hostname(); strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback() {
			next.ServeHTTP(w, r)
		} else {
			http.Error(w, "On loopback, the Host must be localhost or a loopback address.", http.StatusMisdirectedRequest)
		}
	})
}
