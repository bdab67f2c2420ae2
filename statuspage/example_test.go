package statuspage_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/rangekit/rangekit"
	"github.com/rangekit/rangekit/kv"
	"github.com/rangekit/rangekit/statuspage"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleHandler() {
	dir, err := os.MkdirTemp("", "statuspage-")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	check(rangekit.Init(dir))
	node, err := rangekit.Open(context.Background(), rangekit.Options{Dirs: []string{dir}, Machine: kv.Machine{}})
	check(err)
	defer func() { check(node.Close()) }()

	mux := http.NewServeMux() // The host's own.
	mux.Handle("/debug/ranges", statuspage.Handler(node.Client))

	page := httptest.NewRecorder()
	mux.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/debug/ranges?range=r1", nil))
	fmt.Println(page.Code, page.Header().Get("Content-Type"))
	// Output: 200 text/html; charset=utf-8
}
