package base

import (
	"cmp"
	"runtime/debug"
)

// Version returns this module's version, as the build has recorded it.
func Version() string {
	const module, unknown = "github.com/rangekit/rangekit", "(devel)"
	build, found := debug.ReadBuildInfo()
	if !found {
		return unknown
	}
	for _, m := range append(build.Deps, &build.Main) {
		if m.Path == module {
			return cmp.Or(m.Version, unknown)
		}
	}
	return unknown
}
