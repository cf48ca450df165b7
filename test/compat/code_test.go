package compat

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"

	"slipway.dev/slipway/internal/cli"
	"slipway.dev/slipway/internal/pluginwire/driverpb"
)

func protocolFacts(file *descriptorpb.FileDescriptorProto) facts {
	f := facts{}
	var add func(scope string, messages []*descriptorpb.DescriptorProto, enums []*descriptorpb.EnumDescriptorProto)
	add = func(scope string, messages []*descriptorpb.DescriptorProto, enums []*descriptorpb.EnumDescriptorProto) {
		for _, enum := range enums {
			for _, value := range enum.Value {
				f[fmt.Sprint(scope, ".", enum.GetName(), " ", value.GetNumber())] = value.GetName()
			}
		}
		for _, message := range messages {
			name := scope + "." + message.GetName()
			for _, field := range message.Field {
				f[fmt.Sprint(name, " ", field.GetNumber())] = strings.TrimSpace(fmt.Sprintln(field.GetName(), field.GetLabel(), field.GetType(), field.GetTypeName()))
			}
			add(name, message.NestedType, message.EnumType)
		}
	}
	add(file.GetPackage(), file.MessageType, file.EnumType)
	for _, service := range file.Service {
		for _, m := range service.Method {
			key := file.GetPackage() + "." + service.GetName() + "/" + m.GetName()
			f[key] = strings.TrimSpace(fmt.Sprintln(m.GetInputType(), m.GetOutputType(), m.GetClientStreaming(), m.GetServerStreaming()))
		}
	}
	return f
}

func TestThePluginProtocolOnlyGrows(t *testing.T) {
	file := func() *descriptorpb.FileDescriptorProto {
		return protodesc.ToFileDescriptorProto(driverpb.File_slipway_driver_v1_driver_proto)
	}
	hold(t, "protocol", protocolFacts(file()))
	renumbered, renamed := file(), file()
	renumbered.MessageType[1].Field[0].Number, renamed.Service[1].Method[0].Name = new(int32(99)), new("Make")
	wantBreak(t, protocolFacts(file()), protocolFacts(renumbered), "Description 1 is gone")
	wantBreak(t, protocolFacts(file()), protocolFacts(renamed), "Engine/Create is gone")
}

func (f facts) addCommand(cmd *cobra.Command) facts {
	f[cmd.CommandPath()] = ""
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if f[cmd.CommandPath()+" --"+flag.Name] = flag.Value.Type(); flag.Shorthand != "" {
			f[cmd.CommandPath()+" -"+flag.Shorthand] = flag.Name
		}
		if flag.Annotations[cobra.BashCompOneRequiredFlag] != nil {
			f[cmd.CommandPath()+" #requires --"+flag.Name] = ""
		}
	})
	for _, sub := range cmd.Commands() {
		f.addCommand(sub)
	}
	return f
}

func TestCommandsAndFlagsOnlyGrow(t *testing.T) {
	promised, changed := facts{}.addCommand(cli.Commands()), cli.Commands()
	hold(t, "commands", promised)
	scale, _, _ := changed.Find([]string{"scale"})
	scale.ResetFlags()
	wantBreak(t, promised, facts{}.addCommand(changed), "slipway scale --replicas is gone")
}

// internalMark stands for a package that no other module can import. What needs one of its types is of no use there, and promises nothing.
const internalMark = "INTERNAL"

// spell leaves out the names of parameters, which may change.
func spell(t types.Type) string {
	signature, ok := t.(*types.Signature)
	if !ok {
		return types.TypeString(t, func(pkg *types.Package) string {
			if strings.HasPrefix(pkg.Path(), "slipway.dev/slipway/internal/") {
				return internalMark
			}
			return pkg.Name()
		})
	}
	text := "func"
	for parameter := range signature.TypeParams().TypeParams() {
		text += "[" + spell(parameter.Constraint()) + "]"
	}
	for _, list := range []*types.Tuple{signature.Params(), signature.Results()} {
		var parts []string
		for v := range list.Variables() {
			parts = append(parts, spell(v.Type()))
		}
		text += "(" + strings.Join(parts, ", ") + ")"
	}
	if signature.Variadic() {
		text += " variadic"
	}
	return text
}

func (f facts) addPackage(pkg *types.Package) facts {
	for _, name := range pkg.Scope().Names() {
		key := strings.TrimPrefix(pkg.Path(), "slipway.dev/slipway/") + "." + name
		switch object := pkg.Scope().Lookup(name); object := object.(type) {
		case *types.TypeName:
			if object.Exported() {
				f.addType(key, object.Type())
			}
		case *types.Const:
			// A number may be a version or a limit, which rises. A text is a name that is stored.
			if value := object.Val().ExactString(); object.Exported() && value[0] == '"' {
				f[key] = "const " + spell(object.Type()) + " " + value
			} else if object.Exported() {
				f[key] = "const " + spell(object.Type())
			}
		default:
			if object.Exported() {
				f[key] = spell(object.Type())
			}
		}
	}
	return f
}

func (f facts) addType(key string, t types.Type) {
	switch shape := t.Underlying().(type) {
	case *types.Struct:
		if f[key] = "struct"; types.Comparable(t) {
			f[key+" is comparable"] = ""
		}
		for field := range shape.Fields() {
			if field.Exported() {
				f[key+"."+field.Name()] = spell(field.Type())
			}
		}
	case *types.Interface:
		// One more method would break every implementation.
		f[key] = "interface"
		for method := range shape.Methods() {
			f[key] += " " + method.Name() + strings.TrimPrefix(spell(method.Type()), "func")
		}
	default:
		f[key] = spell(shape)
	}
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if own := method.Obj(); own.Exported() && strings.HasPrefix(own.Pkg().Path(), "slipway.dev/") {
			f[key+"."+own.Name()] = spell(own.Type())
		}
	}
}

// promisedPackages are those that the user docs show. The other packages in pkg/ may change.
var promisedPackages = []string{
	"slipway.dev/slipway/pkg/apis/v1",
	"slipway.dev/slipway/pkg/drivers",
	"slipway.dev/slipway/pkg/drivers/conformance",
	"slipway.dev/slipway/pkg/drivers/plugin",
}

func goFacts(dir string) facts {
	list := exec.Command("go", append([]string{"list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, promisedPackages...)...)
	list.Dir = dir
	list.Stderr = os.Stderr
	files := map[string]string{}
	for line := range strings.Lines(string(must(list.Output()))) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		files[path] = file
	}
	from := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(files[path]) })
	f := facts{}
	for _, path := range promisedPackages {
		f.addPackage(must(from.Import(path)))
	}
	maps.DeleteFunc(f, func(_, value string) bool { return strings.Contains(value, internalMark) })
	return f
}

func TestExportedGoNamesOnlyGrow(t *testing.T) {
	hold(t, "go", goFacts(repository))
	of := func(source string) facts {
		files := token.NewFileSet()
		file := must(parser.ParseFile(files, "p.go", source, 0))
		return facts{}.addPackage(must(new(types.Config).Check("slipway.dev/slipway/pkg/p", files, []*ast.File{file}, nil)))
	}
	const source = `package p; type I interface { A() }; type S struct { F int }; func (S) M(a int) {}; const Name = "x"`
	for _, c := range [][3]string{
		{"A()", "A(); B()", "p.I was"}, {"F int", "G int", "p.S.F is gone"}, {"F int", "F int; G []int", "comparable is gone"},
		{"a int", "a int64", "p.S.M was"}, {`"x"`, `"y"`, "p.Name was"}, {"a int", "b int", ""}, {"F int", "F, G int", ""},
	} {
		wantBreak(t, of(source), of(edited(t, source, c[0], c[1])), c[2])
	}
}
