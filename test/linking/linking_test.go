// Package linking tests what the programs are made of.
package linking

import (
	"os/exec"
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
