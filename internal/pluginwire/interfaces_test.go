package pluginwire

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// builtInOnly lists the optional interfaces that the protocol has no calls for.
var builtInOnly = []string{
	// The ssh and join drivers provide these for a plugin's hosts.
	"APIDialer", "AgentDialer",
	// Front ends call these too, and run a plugin only to plan.
	"Issuer", "Pinner", "Refresher",
}

// driversPackage returns the exported declarations of pkg/drivers.
func driversPackage(t *testing.T) *doc.Package {
	t.Helper()
	names, err := filepath.Glob("../../pkg/drivers/*.go")
	if err != nil || len(names) == 0 {
		t.Fatalf("pkg/drivers has no source: %v", err)
	}
	positions := token.NewFileSet()
	var files []*ast.File
	for _, name := range names {
		file, err := parser.ParseFile(positions, name, nil, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, file)
	}
	found, err := doc.NewFromFiles(positions, files, "drivers")
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestEveryOptionalInterfaceIsCarriedOrMarkedAsBuiltInOnly(t *testing.T) {
	const mark = "for built-in drivers only"
	capabilities := read(t, "../../pkg/drivers/capability.go")
	guide := strings.Split(read(t, "../../docs/writing-drivers.md"), "\n")
	var optional []string
	for _, declared := range driversPackage(t).Types {
		name := declared.Name
		_, isInterface := declared.Decl.Specs[0].(*ast.TypeSpec).Type.(*ast.InterfaceType)
		if !isInterface || slices.Contains([]string{"Driver", "Engine", "Forwarder", "MachineDriver"}, name) {
			continue
		}
		optional = append(optional, name)
		if !strings.Contains(capabilities, "capability["+name+"]") {
			t.Errorf("drivers.Capabilities does not report %s", name)
		}
		limited := slices.Contains(builtInOnly, name)
		if strings.Contains(declared.Doc, mark) != limited {
			t.Errorf("the comment of drivers.%s must say %q if, and only if, it is in builtInOnly", name, mark)
		}
		documents := func(line string) bool {
			return strings.Contains(line, "`"+name+"`") && strings.Contains(line, mark) == limited
		}
		if !slices.ContainsFunc(guide, documents) {
			t.Errorf("docs/writing-drivers.md must offer %s to plugins, or say that it is %s", name, mark)
		}
	}
	if listed := slices.Sorted(slices.Values(slices.Concat(Carried, builtInOnly))); !slices.Equal(optional, listed) {
		t.Errorf("each optional interface must be in Carried or in builtInOnly:\npkg/drivers has %v\nthe lists have  %v", optional, listed)
	}
}

func TestEveryErrorTypeIsCarried(t *testing.T) {
	carried := []string{"ExplainedError", "ProcessError", "RetryAfterError"}
	for _, declared := range driversPackage(t).Types {
		if strings.HasSuffix(declared.Name, "Error") && !slices.Contains(carried, declared.Name) {
			t.Errorf("the protocol does not carry drivers.%s; add it, with a round trip", declared.Name)
		}
	}
}
