// Command protogen turns the project's .proto files into Go with gogo's fast
// marshallers. It is a module of its own, so that the compiler stays out of
// the library's go.mod.
//
// Usage: protogen ROOT FILE
package main

import (
	"context"
	"fmt"
	"go/ast"
	"go/format"
	"go/parser"
	"go/token"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile"
	gogo "github.com/gogo/protobuf/proto"
	"github.com/gogo/protobuf/protoc-gen-gogo/descriptor"
	plugin "github.com/gogo/protobuf/protoc-gen-gogo/plugin"
	"github.com/gogo/protobuf/vanity"
	"github.com/gogo/protobuf/vanity/command"
	"golang.org/x/tools/imports"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: protogen ROOT FILE")
	}
	if err := generate(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func generate(root, name string) error {
	gogoDir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/gogo/protobuf").Output()
	if err != nil {
		return fmt.Errorf("finding gogo.proto: %w", err)
	}
	compiler := protocompile.Compiler{
		Resolver: protocompile.WithStandardImports(&protocompile.SourceResolver{
			ImportPaths: []string{root, strings.TrimSpace(string(gogoDir))},
		}),
		SourceInfoMode: protocompile.SourceInfoStandard,
	}
	files, err := compiler.Compile(context.Background(), name)
	if err != nil {
		return err
	}
	req := &plugin.CodeGeneratorRequest{FileToGenerate: []string{name}}
	if err := addFile(req, files[0]); err != nil {
		return err
	}
	for _, option := range []func(*descriptor.FileDescriptorProto){
		vanity.TurnOnMarshalerAll, vanity.TurnOnSizerAll, vanity.TurnOnUnmarshalerAll,
		vanity.TurnOffGoUnrecognizedAll, vanity.TurnOffGoUnkeyedAll, vanity.TurnOffGoSizecacheAll,
		vanity.TurnOffGoGettersAll, vanity.TurnOffGoStringerAll,
	} {
		option(req.ProtoFile[len(req.ProtoFile)-1])
	}
	resp := command.Generate(req)
	if resp.Error != nil {
		return fmt.Errorf("generating %s: %s", name, resp.GetError())
	}
	out := filepath.Join(root, strings.TrimSuffix(name, ".proto")+".pb.go")
	src, err := trim(out, resp.File[0].GetContent())
	if err != nil {
		return err
	}
	return os.WriteFile(out, src, 0o644)
}

// addFile adds f to req after everything that it imports.
func addFile(req *plugin.CodeGeneratorRequest, f protoreflect.FileDescriptor) error {
	if slices.ContainsFunc(req.ProtoFile, func(p *descriptor.FileDescriptorProto) bool { return p.GetName() == f.Path() }) {
		return nil
	}
	for i := range f.Imports().Len() {
		if err := addFile(req, f.Imports().Get(i)); err != nil {
			return err
		}
	}
	raw, err := proto.Marshal(protodesc.ToFileDescriptorProto(f))
	if err != nil {
		return err
	}
	file := new(descriptor.FileDescriptorProto)
	req.ProtoFile = append(req.ProtoFile, file)
	return gogo.Unmarshal(raw, file)
}

var (
	reflection = regexp.MustCompile(`^(init|_|Reset|ProtoMessage|Descriptor|XXX_.*|xxx_.*|fileDescriptor_.*)$`)
	noise      = regexp.MustCompile(" *`protobuf:[^`]*`|\t_ \"github.com/gogo/protobuf/gogoproto\"\n")
	sentinel   = regexp.MustCompile(`\bErr(InvalidLength|IntOverflow|UnexpectedEndOfGroup)`)
	copyBytes  = regexp.MustCompile(`append\(m\.\w+\[:0\], dAtA\[iNdEx:postIndex\]\.\.\.\)`)
)

// trim keeps the types and their marshallers. The rest is reflection, which
// would register the types globally in the host's process.
func trim(path, src string) ([]byte, error) {
	src = sentinel.ReplaceAllString(noise.ReplaceAllString(src, ""), "err$1")
	fset := token.NewFileSet()
	file, err := parser.ParseFile(fset, path, src, parser.ParseComments)
	if err != nil {
		return nil, err
	}
	comments := ast.NewCommentMap(fset, file, file.Comments)
	file.Decls = slices.DeleteFunc(file.Decls, func(d ast.Decl) bool {
		if fn, ok := d.(*ast.FuncDecl); ok {
			return reflection.MatchString(fn.Name.Name)
		}
		value, ok := d.(*ast.GenDecl).Specs[0].(*ast.ValueSpec)
		return ok && reflection.MatchString(value.Names[0].Name)
	})
	file.Comments = comments.Filter(file).Comments()
	var buf strings.Builder
	if err := format.Node(&buf, fset, file); err != nil {
		return nil, err
	}
	src = buf.String()
	if name := file.Name.Name; name == "wire" || name == "raftgroup" { // Their messages carry the bulk data, so they alias their buffer.
		src = copyBytes.ReplaceAllString(src, "dAtA[iNdEx:postIndex:postIndex]")
	}
	return imports.Process(path, []byte(src), nil)
}
