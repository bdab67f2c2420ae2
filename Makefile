LAST_RELEASE := b794ca9
LINT_VERSION := v2.16.0
LINT := $(CURDIR)/bin/golangci-lint-$(LINT_VERSION)/golangci-lint
PROMTOOL ?= promtool

sources = $(sort $(patsubst ./%,%,$(shell find . -name '$(1)' -not -path '*/testdata/*' -not -path './.*')))
MODULES = $(dir $(call sources,go.mod))
PROTOS = $(call sources,*.proto)

# Runs a command in every module, and fails if it fails in any.
each_module = status=0; for m in $(MODULES); do echo "$$m: $(1)"; (cd $$m && $(1)) || status=1; done; exit $$status

# Generates the code for the .proto files under a root.
protogen = cd internal/protogen && for f in $(PROTOS); do go run . $(1) $$f || exit; done

.PHONY: test test-upgrade test-bench race test-chromium screenshot lint vet check-alerts check-tidy generate check-generated demo torture scale density bench

test:
	go test -timeout 30m ./...

# Upgrades a cluster of the last release, which it builds from the repository's history.
test-upgrade:
	@tmp=$$(mktemp -d) && trap 'rm -rf "$$tmp"' EXIT && \
	git archive $(LAST_RELEASE) | tar xf - -C "$$tmp" && (cd "$$tmp" && go build -o released ./cmd/rangekit) && \
	go test -count 1 -run LastRelease ./cmd/rangekit -released "$$tmp/released"

test-bench:
	cd bench && go test ./...

# The detector is slow, so this has fewer power cuts, stories and seeds than make test, and leaves out
# the long tests of code that has no goroutines. e2e runs in real time, where a node that is starved of
# CPU loses its leaderships, so it has the machine to itself.
race:
	go test -race -short -timeout 30m ./e2e
	go test -race -short -timeout 30m $$(go list ./... | grep -v -e /e2e -e /placement -e /testing/fuzz)

# These two need chromium on PATH, or named in CHROMIUM.
test-chromium:
	go test -tags chromium -count 1 -run Chromium ./statuspage

screenshot:
	go test -tags chromium -count 1 -run ChromiumShowsWhy ./statuspage -screenshot "$(CURDIR)/docs/status-page.png"

lint: $(LINT)
	@$(call each_module,$(LINT) run ./...)

$(LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

vet:
	@$(call each_module,go vet ./...)

# It needs Prometheus's promtool on PATH, or named in PROMTOOL.
check-alerts:
	$(PROMTOOL) check rules docs/alerts.yml
	$(PROMTOOL) test rules docs/alerts_test.yml

check-tidy:
	@$(call each_module,go mod tidy -diff)

generate:
	$(call protogen,../..)

# Tests the generator. Then generates into a copy, so that it changes nothing and needs no clean checkout.
check-generated:
	cd internal/protogen && go test ./...
	@tmp=$$(mktemp -d) && trap 'rm -rf "$$tmp"' EXIT && \
	tar cf - $(PROTOS) | tar xf - -C "$$tmp" && ($(call protogen,"$$tmp")) && \
	for f in $(PROTOS:.proto=.pb.go); do \
		diff -u $$f "$$tmp/$$f" || { echo "$$f is out of date: run make generate"; exit 1; }; \
	done

demo:
	go run ./cmd/rangekit demo

torture:
	go test ./rangetest -run 'Torture$$' -timeout 0 -seeds 10000

# It needs about 16 GiB of memory.
scale:
	go test ./rangetest -run 'TestScale$$' -v -timeout 0 -nodes 300 -ranges 3000

# It needs Linux and about 4 GiB of memory.
density:
	go test ./e2e -run 'TestDensity$$' -v -timeout 0 -ranges 100000

bench:
	cd bench && go run .
