package rangekit_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const modulePath = "github.com/rangekit/rangekit"

// layers has every package of the module. Imports point down it, never up.
var layers = []string{
	"e2e", "examples/jobqueue", "cmd/rangekit", "statuspage", "internal/diagnosis", "kv", "rangetest", "recovery", ".",
	"internal/testing/memnet", "internal/node", "internal/node/metrics", "internal/node/upkeep", "internal/node/admin",
	"internal/node/near", "internal/node/lead", "internal/node/feed", "internal/node/export", "internal/node/publish",
	"internal/node/ready", "internal/node/heat",
	"internal/cluster/bulk", "internal/cluster/watch", "internal/cluster/route", "internal/archive",
	"internal/cluster", "internal/net/transport",
	"internal/storage/store", "internal/storage/budget", "internal/storage/load", "internal/storage/records", "internal/storage/snap", "internal/storage/apply", "internal/storage/engine",
	"internal/storage/raftlog", "internal/testing/disktest", "internal/storage/disk", "internal/storage/lineage", "internal/wire",
	"examples/storagenode", "replica/raftgroup/grouptest", "replica/raftgroup", "replica/raftgroup/internal/record",
	"scatter", "internal/cluster/placement", "learner", "replica",
	"internal/storage/keys", "internal/block", "internal/base", "internal/spanmap", "internal/spanset",
	"rangedesc", "retry", "internal/errs",
}

// sourceFiles parses the module's files, other than tests, for every platform. The
// keys are their paths. Reading them here also lets go test's cache see them change.
func sourceFiles(t *testing.T) map[string]*ast.File {
	t.Helper()
	files := map[string]*ast.File{}
	err := filepath.WalkDir(".", func(file string, entry fs.DirEntry, err error) error {
		if err != nil || file == "." {
			return err
		}
		name := entry.Name()
		if entry.IsDir() {
			if _, err := os.Stat(filepath.Join(file, "go.mod")); err == nil || name == "testdata" || name[0] == '.' {
				return fs.SkipDir
			}
		} else if strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go") {
			files[filepath.ToSlash(file)], err = parser.ParseFile(token.NewFileSet(), file, nil, parser.ParseComments|parser.SkipObjectResolution)
		}
		return err
	})
	if err != nil || files["rangekit.go"] == nil {
		t.Fatalf("parsed %d files: %v", len(files), err)
	}
	return files
}

// onlyPublic reports whether a package must be one that a user could have written.
func onlyPublic(pkg string) bool {
	return slices.Contains([]string{"cmd/rangekit", "kv", "internal/diagnosis"}, pkg) || strings.HasPrefix(pkg, "examples/")
}

func TestImportsPointDown(t *testing.T) {
	for name, file := range sourceFiles(t) {
		from := path.Dir(name)
		if !slices.Contains(layers, from) {
			t.Errorf("%s: add its package to layers", name)
			continue
		}
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value) // It has been parsed.
			rest, ours := strings.CutPrefix(imported+"/", modulePath+"/")
			switch to := path.Clean(rest); {
			case !ours:
			case slices.Index(layers, to) <= slices.Index(layers, from):
				t.Errorf("%s imports %s, which is not below it", name, imported)
			case onlyPublic(from) && strings.HasPrefix(to, "internal/") && !onlyPublic(to):
				t.Errorf("%s imports %s, and may use only the public API", name, imported)
			}
		}
	}
}

// TestPublicAPINamesOnlyPublicPackages holds go doc to showing types that a user can
// look up and name. The value of a constant or of an error may come from anywhere.
func TestPublicAPINamesOnlyPublicPackages(t *testing.T) {
	for name, file := range sourceFiles(t) {
		if strings.HasPrefix(name, "internal/") || file.Name.Name == "main" {
			continue
		}
		for _, leak := range leaks(file) {
			t.Errorf("%s: the exported API names %s", name, leak)
		}
	}
}

func TestLeaksAreFound(t *testing.T) {
	const header = `package p
		import ("m/internal/base"; hidden "m/internal/wire"; m_desc "m/desc"; "m/desc")
	`
	for decl, want := range map[string]int{
		"type T = base.T":                            1,
		"type T struct{ F []m_desc.ID }":             1,
		"type T struct{ *base.T }":                   1,
		"type T interface{ M(hidden.T) }":            1,
		"func F() (base.T, base.U)":                  2,
		"func (T) M(func(base.T))":                   1,
		"var V base.T":                               1,
		"var V = base.New()":                         1,
		"var ErrV = base.ErrV":                       0,
		"const C = base.C":                           0,
		"type T struct{ f base.T; F desc.ID }":       0,
		"func (*t) M(base.T)":                        0,
		"func F() { base.F() }; func f(x base.T) {}": 0,
	} {
		file, err := parser.ParseFile(token.NewFileSet(), "p.go", header+decl, 0)
		if err != nil {
			t.Fatal(err)
		}
		if got := leaks(file); len(got) != want {
			t.Errorf("%s leaks %q, want %d names", decl, got, want)
		}
	}
}

// leaks returns the names in file's exported declarations that are of an internal
// package, or of an import under a generated name. It strips file of all else.
func leaks(file *ast.File) (names []string) {
	forbidden := map[string]bool{}
	for _, spec := range file.Imports {
		imported, _ := strconv.Unquote(spec.Path.Value) // It has been parsed.
		name := path.Base(imported)
		if spec.Name != nil {
			name = spec.Name.Name
		}
		renamed := name != path.Base(imported)
		generated := strings.Contains(name, "_") || renamed && ast.IsGenerated(file)
		forbidden[name] = generated || strings.Contains(imported+"/", "/internal/")
	}
	var visit func(ast.Node) bool
	visit = func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl:
			if node.Recv == nil || ast.IsExported(strings.TrimPrefix(types.ExprString(node.Recv.List[0].Type), "*")) {
				ast.Inspect(node.Type, visit)
			}
			return false
		case *ast.GenDecl:
			if node.Tok == token.CONST {
				for _, spec := range node.Specs {
					spec.(*ast.ValueSpec).Values = nil
				}
			}
		case *ast.ValueSpec:
			return node.Type != nil || !strings.HasPrefix(node.Names[0].Name, "Err")
		case *ast.SelectorExpr:
			if pkg, ok := node.X.(*ast.Ident); ok && forbidden[pkg.Name] {
				names = append(names, types.ExprString(node))
			}
		}
		return true
	}
	ast.FileExports(file)
	ast.Inspect(file, visit)
	return names
}

func TestCoreNeedsNeitherGRPCNorPebble(t *testing.T) {
	sourceFiles(t) // The cache does not see what go list reads.
	for _, core := range []string{"rangedesc", "retry", "replica", "learner", "scatter", "replica/raftgroup", "replica/raftgroup/grouptest"} {
		out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "./"+core).CombinedOutput()
		if err != nil {
			t.Fatalf("go list: %v\n%s", err, out)
		}
		for _, heavy := range []string{"google.golang.org/grpc", "github.com/cockroachdb/pebble"} {
			if strings.Contains(string(out), heavy) {
				t.Errorf("%s depends on %s", core, heavy)
			}
		}
	}
}

func TestNoInitFunctions(t *testing.T) {
	for name, file := range sourceFiles(t) {
		for _, decl := range file.Decls {
			if f, ok := decl.(*ast.FuncDecl); ok && f.Recv == nil && f.Name.Name == "init" {
				t.Errorf("%s has an init function: a library leaves its host's process alone", name)
			}
		}
	}
}
