module github.com/rangekit/rangekit/internal/protogen

go 1.27.0

require (
	github.com/bufbuild/protocompile v0.14.1
	github.com/gogo/protobuf v1.3.2
	golang.org/x/tools v0.54.0
	google.golang.org/protobuf v1.36.12
)

require (
	golang.org/x/mod v0.44.0 // indirect
	golang.org/x/sync v0.25.0 // indirect
)
