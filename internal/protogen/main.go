// Command protogen turns the project's .proto files into Go with gogo's fast
// marshallers. It is a module of its own, so that the compiler stays out of
// the library's go.mod.
//
// Usage: protogen ROOT FILE
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile"
	gogo "github.com/gogo/protobuf/proto"
	"github.com/gogo/protobuf/protoc-gen-gogo/descriptor"
	plugin "github.com/gogo/protobuf/protoc-gen-gogo/plugin"
	"github.com/gogo/protobuf/vanity"
	"github.com/gogo/protobuf/vanity/command"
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

// generate writes the Go file for the .proto file at name, a path under root.
func generate(root, name string) error {
	file, err := compile(root, name)
	if err != nil {
		return err
	}
	raw, err := runGogo(file)
	if err != nil {
		return fmt.Errorf("generating %s: %w", name, err)
	}
	out := filepath.Join(root, strings.TrimSuffix(name, ".proto")+".pb.go")
	src, err := rewrite(out, raw, file)
	if err != nil {
		return fmt.Errorf("rewriting the code for %s: %w", name, err)
	}
	return os.WriteFile(out, src, 0o644)
}

func compile(root, name string) (protoreflect.FileDescriptor, error) {
	gogoDir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/gogo/protobuf").Output()
	if err != nil {
		return nil, fmt.Errorf("finding gogo.proto: %w", err)
	}
	compiler := protocompile.Compiler{
		Resolver: protocompile.WithStandardImports(&protocompile.SourceResolver{
			ImportPaths: []string{root, strings.TrimSpace(string(gogoDir))},
		}),
		SourceInfoMode: protocompile.SourceInfoStandard,
	}
	files, err := compiler.Compile(context.Background(), name)
	if err != nil {
		return nil, err
	}
	return files[0], nil
}

// runGogo returns the code that gogo generates for file. gogo keeps global state,
// so a process may call it only once.
func runGogo(file protoreflect.FileDescriptor) (string, error) {
	req := &plugin.CodeGeneratorRequest{FileToGenerate: []string{file.Path()}}
	if err := addFile(req, file); err != nil {
		return "", err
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
		return "", errors.New(resp.GetError())
	}
	return resp.File[0].GetContent(), nil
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
