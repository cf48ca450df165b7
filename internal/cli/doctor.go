package cli

import (
	"cmp"
	"errors"

	"github.com/spf13/cobra"

	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/doctor"
)

func (a *app) doctor() *cobra.Command {
	cmd := &cobra.Command{Use: "doctor", Short: "Check that this machine can run the embedded plane and sandbox hosts", Args: cobra.NoArgs}
	format := output.AddFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		s, err := findSite()
		if err != nil {
			return err
		}
		findings := doctor.Examine(cmd.Context(), s.needs([]string{s.version}, !prefersDocker(cmd.Context())))
		for _, process := range s.plane.Processes() {
			finding := doctor.Finding{Name: "plane process " + process.Name}
			if !process.Healthy {
				finding.Problem, finding.Fix = cmp.Or(process.Problem, "it has not started"), "read its log in "+s.plane.LogDir()
			}
			findings = append(findings, finding)
		}
		if format.Structured() {
			err = output.Encode(a.stdout, *format, findings)
		} else {
			a.printFindings(findings)
		}
		if doctor.Refusal(findings) != nil {
			return errors.New("this machine is not ready")
		}
		return err
	}
	return cmd
}

func (a *app) printFindings(findings []doctor.Finding) {
	for _, f := range findings {
		switch {
		case f.Problem == "":
			a.say("ok       %s", f.Name)
		case f.Advice:
			a.say("advice   %s: %s\n         fix: %s", f.Name, f.Problem, f.Fix)
		default:
			a.say("missing  %s: %s\n         fix: %s", f.Name, f.Problem, f.Fix)
		}
	}
}
