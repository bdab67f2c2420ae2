package main

import (
	"errors"
	"fmt"
	"go/ast"
	"go/format"
	"go/parser"
	"go/token"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/tools/imports"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// errNoMatch says that gogo's code is not what a rewriting was written for. To go
// on would leave in what the rewriting exists to take out, and nobody would notice.
var errNoMatch = errors.New("the generated code no longer matches")

// rewrite turns raw, which gogo generated from proto, into the Go file at out.
func rewrite(out, raw string, proto protoreflect.FileDescriptor) ([]byte, error) {
	fset := token.NewFileSet()
	file, err := parser.ParseFile(fset, out, raw, parser.ParseComments)
	if err != nil {
		return nil, err
	}
	comments := ast.NewCommentMap(fset, file, file.Comments)
	if err := dropReflection(file); err != nil {
		return nil, err
	}
	if err := usePlainImportNames(file); err != nil {
		return nil, err
	}
	file.Comments = comments.Filter(file).Comments()
	var buf strings.Builder
	if err := format.Node(&buf, fset, file); err != nil {
		return nil, err
	}
	src := buf.String()
	for _, s := range substitutions(file.Name.Name, proto) {
		src, err = s.apply(src)
		if err != nil {
			return nil, err
		}
	}
	return imports.Process(out, []byte(src), nil) // It drops the imports that are now unused or repeated.
}

// dropReflection keeps the types and their marshallers. The rest is reflection,
// which would register the types globally in the host's process.
func dropReflection(file *ast.File) error {
	for _, pattern := range []string{"init", "_", "Reset", "ProtoMessage", "Descriptor", "XXX_*", "xxx_*", "fileDescriptor_*"} {
		before := len(file.Decls)
		file.Decls = slices.DeleteFunc(file.Decls, func(d ast.Decl) bool {
			matches, _ := path.Match(pattern, declaredName(d)) // The patterns are well formed.
			return matches
		})
		if len(file.Decls) == before {
			return fmt.Errorf("%w: it declares nothing named %s", errNoMatch, pattern)
		}
	}
	return nil
}

// declaredName returns the name of a function, or the first of a var or const
// declaration. It is empty for types and imports.
func declaredName(d ast.Decl) string {
	switch d := d.(type) {
	case *ast.FuncDecl:
		return d.Name.Name
	case *ast.GenDecl:
		if value, ok := d.Specs[0].(*ast.ValueSpec); ok {
			return value.Names[0].Name
		}
	}
	return ""
}

// usePlainImportNames has each import go by its package's own name. gogo makes a
// name from the whole path, which go doc would show in the type of a field.
func usePlainImportNames(file *ast.File) error {
	plainNames := map[string]string{} // By gogo's name.
	paths := map[string]string{}      // By plain name.
	for _, spec := range file.Imports {
		if spec.Name == nil || spec.Name.Name == "_" {
			continue
		}
		imported, _ := strconv.Unquote(spec.Path.Value) // It has been parsed.
		plain := path.Base(imported)
		if other, taken := paths[plain]; taken && other != imported {
			return fmt.Errorf("the imports %s and %s have the same name", other, imported)
		}
		paths[plain] = imported
		plainNames[spec.Name.Name] = plain
		spec.Name = nil
	}
	if len(plainNames) == 0 {
		return fmt.Errorf("%w: it names no import", errNoMatch)
	}
	ast.Inspect(file, func(n ast.Node) bool {
		selector, ok := n.(*ast.SelectorExpr)
		if !ok {
			return true
		}
		if pkg, ok := selector.X.(*ast.Ident); ok && plainNames[pkg.Name] != "" {
			pkg.Name = plainNames[pkg.Name]
		}
		return true
	})
	return nil
}

// substitution is a rewriting of the code as text.
type substitution struct {
	pattern, replacement string
	matches              int // How often pattern must match, or atLeastOnce.
}

const atLeastOnce = -1

// substitutions returns those for the code of proto, which is in the Go package pkg.
func substitutions(pkg string, proto protoreflect.FileDescriptor) []substitution {
	all := []substitution{
		// Only reflection reads the struct tags.
		{" *`protobuf:[^`]*`", "", atLeastOnce},
		// The decoder's errors are no part of the package's API.
		{`\bErrInvalidLength`, "errInvalidLength", atLeastOnce},
		{`\bErrIntOverflow`, "errIntOverflow", atLeastOnce},
		{`\bErrUnexpectedEndOfGroup`, "errUnexpectedEndOfGroup", atLeastOnce},
	}
	if importsProto(proto, "gogoproto/gogo.proto") {
		// That package would register gogo's options in the host's process.
		all = append(all, substitution{`\t_ "github.com/gogo/protobuf/gogoproto"\n`, "", 1})
	}
	if pkg == "wire" || pkg == "raftgroup" {
		// Their messages carry the bulk data, so a bytes field aliases the buffer that
		// it was decoded from.
		const copied = `append\(m\.\w+\[:0\], dAtA\[iNdEx:postIndex\]\.\.\.\)`
		all = append(all, substitution{copied, "dAtA[iNdEx:postIndex:postIndex]", countBytesFields(proto.Messages())})
	}
	return all
}

func (s substitution) apply(src string) (string, error) {
	pattern := regexp.MustCompile(s.pattern)
	found := len(pattern.FindAllStringIndex(src, -1))
	switch {
	case s.matches == atLeastOnce && found == 0:
		return "", fmt.Errorf("%w: it has no %s", errNoMatch, s.pattern)
	case s.matches != atLeastOnce && found != s.matches:
		return "", fmt.Errorf("%w: it has %s %d times, and should %d times", errNoMatch, s.pattern, found, s.matches)
	default:
		return pattern.ReplaceAllLiteralString(src, s.replacement), nil
	}
}

func importsProto(file protoreflect.FileDescriptor, name string) bool {
	for i := range file.Imports().Len() {
		if file.Imports().Get(i).Path() == name {
			return true
		}
	}
	return false
}

// countBytesFields counts the plain fields of type bytes. gogo decodes those in a
// list, a map or a oneof in other ways, and they stay copies.
func countBytesFields(messages protoreflect.MessageDescriptors) int {
	count := 0
	for i := range messages.Len() {
		message := messages.Get(i)
		if message.IsMapEntry() {
			continue
		}
		count += countBytesFields(message.Messages())
		for j := range message.Fields().Len() {
			field := message.Fields().Get(j)
			if field.Kind() == protoreflect.BytesKind && !field.IsList() && field.ContainingOneof() == nil {
				count++
			}
		}
	}
	return count
}
