//go:build chromium

package statuspage

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"
)

// browser is a tab of headless Chromium, driven by the DevTools protocol on pipes.
type browser struct {
	t        *testing.T
	in       *os.File
	out      *bufio.Reader
	session  string
	calls    int
	loads    int
	requests []string // Every URL that the tab has asked for.
	logged   []string // Such as violations of the Content-Security-Policy.
}

// Widths of the window.
const (
	narrow = 400
	wide   = 1280
)

type object = map[string]any

func newBrowser(t *testing.T) *browser {
	path, err := exec.LookPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium"))
	if err != nil {
		t.Fatalf("install Chromium, or name it in CHROMIUM: %v", err)
	}
	cmd := exec.Command(path, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--hide-scrollbars", "--disable-lcd-text", "--remote-debugging-pipe", "--user-data-dir="+t.TempDir())
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // It does not start as root otherwise.
	}
	theirIn, in, err := os.Pipe()
	must(t, err)
	out, theirOut, err := os.Pipe()
	must(t, err)
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{theirIn, theirOut}, &syscall.SysProcAttr{Setpgid: true}
	must(t, cmd.Start())
	_, _ = theirIn.Close(), theirOut.Close()
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // With its children, which write to the profile.
		_, _, _ = cmd.Wait(), in.Close(), out.Close()
	})
	must(t, out.SetReadDeadline(time.Now().Add(5*time.Minute)))

	b := &browser{t: t, in: in, out: bufio.NewReader(out)}
	target := call[struct{ TargetID string }](b, "Target.createTarget", object{"url": "about:blank"}).TargetID
	b.session = call[struct{ SessionID string }](b, "Target.attachToTarget", object{"targetId": target, "flatten": true}).SessionID
	for _, domain := range []string{"Page", "Network", "Log"} {
		call[object](b, domain+".enable", object{})
	}
	b.resize(wide, 800)
	return b
}

// next reads a message, and returns its ID and result if it is a reply.
func (b *browser) next() (int, json.RawMessage) {
	b.t.Helper()
	line, err := b.out.ReadBytes(0)
	must(b.t, err)
	var m struct {
		ID            int
		Method        string
		Result, Error json.RawMessage
		Params        struct {
			Request struct{ URL string }
			Entry   struct{ Text string }
		}
	}
	must(b.t, json.Unmarshal(line[:len(line)-1], &m))
	switch {
	case m.Error != nil:
		b.t.Fatalf("Chromium: %s", m.Error)
	case m.Method == "Page.loadEventFired":
		b.loads++
	case m.Method == "Network.requestWillBeSent":
		b.requests = append(b.requests, m.Params.Request.URL)
	case m.Method == "Log.entryAdded":
		b.logged = append(b.logged, m.Params.Entry.Text)
	}
	return m.ID, m.Result
}

func call[Result any](b *browser, method string, params object) (result Result) {
	b.t.Helper()
	b.calls++
	message := object{"id": b.calls, "method": method, "params": params}
	if b.session != "" {
		message["sessionId"] = b.session
	}
	line, err := json.Marshal(message)
	must(b.t, err)
	_, err = b.in.Write(append(line, 0))
	must(b.t, err)
	for {
		if id, raw := b.next(); id == b.calls {
			must(b.t, json.Unmarshal(raw, &result))
			return result
		}
	}
}

// eval returns the value of a JavaScript expression, as a string.
func (b *browser) eval(expression string) string {
	b.t.Helper()
	r := call[struct {
		Result struct{ Type, Value, Description string }
	}](b, "Runtime.evaluate", object{"expression": "String(" + expression + ")"}).Result
	if r.Type != "string" {
		b.t.Fatalf("%s: %s", expression, r.Description)
	}
	return r.Value
}

// follow does something that loads a page, and waits for that.
func (b *browser) follow(action func()) {
	b.t.Helper()
	before := b.loads
	for action(); b.loads == before; {
		b.next()
	}
}

func (b *browser) open(url string) {
	b.follow(func() { call[object](b, "Page.navigate", object{"url": url}) })
}

func (b *browser) click(selector string) {
	b.t.Helper()
	b.follow(func() { b.eval(fmt.Sprintf("document.querySelector(%q).click()", selector)) })
}

// typeInto replaces the text of a field as a user would, and leaves the focus there.
func (b *browser) typeInto(selector, text string) {
	b.t.Helper()
	b.eval(fmt.Sprintf("(field => (field.focus({preventScroll: true}), field.select()))(document.querySelector(%q))", selector))
	call[object](b, "Input.insertText", object{"text": text})
}

func (b *browser) resize(width, height int) {
	call[object](b, "Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false})
}

// screenshot returns the whole page as a PNG.
func (b *browser) screenshot() []byte {
	return call[struct{ Data []byte }](b, "Page.captureScreenshot", object{"captureBeyondViewport": true}).Data
}
