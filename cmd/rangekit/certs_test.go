package main

import (
	"crypto/tls"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// certs runs the verb in this process.
func certs(t *testing.T, code int, want string, args ...string) {
	t.Helper()
	var out strings.Builder
	got := run(t.Context(), env{stdout: &out, stderr: &out}, append([]string{"certs"}, args...))
	if got != code || !strings.Contains(out.String(), want) {
		t.Fatalf("certs %q exited with %d, want %d and %q:\n%s", args, got, code, want, &out)
	}
}

func contents(t *testing.T, dir string) map[string]string {
	entries, err := os.ReadDir(dir)
	must(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		must(t, err)
		files[entry.Name()] = string(data)
	}
	return files
}

func TestClusterRunsOnTheCertificatesThatAreMade(t *testing.T) {
	sh, dir := newShell(t), filepath.Join(t.TempDir(), "tls")
	as := func(name string) string {
		return " --ca " + certDir(dir).certFile("ca") + " --cert " + certDir(dir).certFile(name) + " --key " + certDir(dir).keyFile(name)
	}
	certs(t, 0, "ca.crt", "init", dir)
	certs(t, 0, `"hosts":["localhost","127.0.0.1","::1"]`, "node", dir, " one", "LocalHost:7420, 127.0.0.1", "[::1]:7420", "--days", "3", "--json")
	certs(t, 0, "two.key", "node", dir, "two", "two.example")
	certs(t, 0, "app.crt", "client", dir, "app")

	sh, _ = sh.cluster(1, "--manual"+as("one"))
	joining := "--manual --join " + sh.addr
	sh.spawnNode(t.TempDir(), joining+as("app")).exits(exitFailed, "certificate")
	sh.spawnNode(t.TempDir(), joining+as("two")).exits(exitFailed, "not fit for a node at 127.0.0.1")
	certs(t, 0, "127.0.0.1", "renew", dir, "two.crt", "127.0.0.1")
	sh.start(t.TempDir(), joining+as("two"))
	sh.ok("put pear green" + as("app"))
	sh.ok("relocate pear --voters 2" + as("app"))
	sh.ok("stores"+as("app"), `s1 .*certificate expires`)

	certs(t, 0, "localhost 127.0.0.1 ::1", "renew", dir, "one")
	certs(t, 0, "app.crt", "renew", dir, "app")
	sh.ok("get pear"+as("app"), "^green$")
	sh.eventually("stores"+as("app"), `s1 .* live\n`)
	sh.spawnNode(t.TempDir(), joining+as("app")).exits(exitFailed, "certificate")

	for _, name := range []string{"ca", "one", "app"} {
		info, err := os.Stat(certDir(dir).keyFile(name))
		must(t, err)
		if info.Mode() != 0o600 {
			t.Errorf("the key of %s has mode %v", name, info.Mode())
		}
	}
}

func TestCertsThatAreRefusedChangeNothing(t *testing.T) {
	dir, other := t.TempDir(), t.TempDir()
	certs(t, exitFailed, "has no authority", "client", dir, "app")
	certs(t, 0, "", "init", dir)
	certs(t, 0, "", "client", dir, "app")
	certs(t, 0, "", "init", other)
	certs(t, 0, "", "client", other, "foreign")
	must(t, os.Rename(certDir(other).certFile("foreign"), certDir(dir).certFile("foreign")))
	before := contents(t, dir)
	for line, want := range map[string]string{
		"init":                    "has an authority already",
		"client CA":               "never replaced",
		"renew ca.crt":            "never replaced",
		"client app":              "exists",
		"client foreign":          "exists",
		"client ../app":           "is not a NAME",
		"client new --days 0":     "from 1 to",
		"node new":                "got 2 arguments",
		"node new ,":              "HOST is empty",
		"node new 0.0.0.0:7420":   "--advertise",
		"node new 7420":           "is not a HOST",
		"node new 10.0.0.256":     "is not a HOST",
		"node new https://a.test": "is not a HOST",
		"renew new":               "there is no",
		"renew app a.test":        "is a client's",
		"renew foreign":           "was not signed by",
	} {
		certs(t, exitFailed, want, slices.Insert(strings.Fields(line), 1, dir)...)
	}
	if after := contents(t, dir); !maps.Equal(before, after) {
		t.Errorf("the files changed, and are now %q", slices.Sorted(maps.Keys(after)))
	}
}

func TestCertsFinishesARunThatLeftOnlyAKey(t *testing.T) {
	dir := certDir(t.TempDir())
	certs(t, 0, "", "init", string(dir), "--days", "2")
	certs(t, 0, "", "client", string(dir), "app")
	key := contents(t, string(dir))["app.key"]
	must(t, os.Remove(dir.certFile("app")))
	certs(t, 0, "", "client", string(dir), "app")
	pair, err := tls.LoadX509KeyPair(dir.certFile("app"), dir.keyFile("app"))
	must(t, err)
	if contents(t, string(dir))["app.key"] != key {
		t.Error("the key was replaced")
	}
	if time.Until(pair.Leaf.NotAfter) > 72*time.Hour {
		t.Errorf("it outlives its authority, until %v", pair.Leaf.NotAfter)
	}
}
