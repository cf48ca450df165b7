package plugin

import (
	"context"
	"strings"
	"testing"

	"github.com/sirupsen/logrus/hooks/test"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// issuingPlanner has one optional interface that the protocol carries, and one that it does not.
type issuingPlanner struct{ drivers.Issuer }

func (issuingPlanner) Info() drivers.Info { return drivers.Info{} }

func (issuingPlanner) Plan(context.Context, drivers.Request) ([]v1.Action, error) { return nil, nil }

func TestAnInterfaceThatTheServerWillNotCallIsWarnedOf(t *testing.T) {
	log := test.NewGlobal()
	describe(issuingPlanner{})
	if lines := log.AllEntries(); len(lines) != 1 || !strings.Contains(lines[0].Message, "drivers.Issuer") {
		t.Errorf("the log has %v", lines)
	}
}
