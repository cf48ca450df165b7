// Package linking tests what the binaries are made of.
package linking

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestOnlyACloudsOwnDriverLinksItsSDK(t *testing.T) {
	linked := func(program string) string {
		list, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "slipway.dev/slipway"+program).Output()
		if err != nil {
			t.Fatalf("go list: %v", err)
		}
		return string(list)
	}
	for name := range strings.FieldsSeq(linked("")) {
		for _, sdk := range []string{
			"github.com/aws/", "cloud.google.com/", "google.golang.org/api/", "github.com/Azure/azure-sdk",
			"slipway.dev/slipway/internal/drivers/amazon",
		} {
			if strings.HasPrefix(name, sdk) {
				t.Errorf("slipway links %s", name)
			}
		}
	}
	const ec2 = "github.com/aws/aws-sdk-go-v2/service/ec2\n"
	if strings.Contains(linked("/cmd/slipway-driver-eks"), ec2) || !strings.Contains(linked("/cmd/slipway-driver-ec2"), ec2) {
		t.Error("the SDK of EC2 belongs in the ec2 driver, and in no other")
	}
}

func TestFrontEndsImportNoControllerAndOnlyTheWiringImportsTheSimulation(t *testing.T) {
	const module = "slipway.dev/slipway/"
	list, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"internal/...", module+"pkg/...").Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	within := func(name string, trees ...string) bool {
		return slices.ContainsFunc(trees, func(tree string) bool { return strings.HasPrefix(name+"/", module+tree+"/") })
	}
	for line := range strings.Lines(string(list)) {
		names := strings.Fields(line)
		importer := names[0]
		frontEnd := within(importer, "internal/cli", "internal/server/api", "internal/server/web")
		wiring := within(importer, "internal/drivers/builtin", "internal/drivers/simulated")
		for _, imported := range names[1:] {
			if frontEnd && within(imported, "internal/controllers", "pkg/provisioner") {
				t.Errorf("%s imports %s; a front end goes through internal/service", importer, imported)
			}
			if !wiring && within(imported, "internal/drivers/simulated") {
				t.Errorf("%s imports %s; only the package builtin knows of the simulation", importer, imported)
			}
		}
	}
}
