package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
)

var crash = benchmark{
	parts: []part{{"matrix", suite("./test/crash", "TestEveryFaultAtEveryPointConverges")}, {"nodes", suite("./test/e2e", "TestARealClusterSurvivesChaos")}},
	headline: func(median func(part, figure string) float64) figures {
		return figures{"cases": median("matrix", "cases"), "casesThatMissedTheirPoint": median("matrix", "casesThatMissedTheirPoint")}
	},
}

// suite runs a test in full, and returns the figures that the test reports as attributes. It fails if the test fails or is skipped.
func suite(pkg, test string) func(*bench, context.Context, int) (figures, error) {
	return func(_ *bench, ctx context.Context, _ int) (figures, error) {
		cmd := exec.CommandContext(ctx, "go", "test", "-json", "-vet=off", "-count=1", "-parallel=6", "-timeout=3h", pkg, "-run", "^"+test+"$")
		cmd.Env, cmd.Stderr = append(os.Environ(), "SLIPWAY_TEST_ALL=1", "CI=true"), os.Stderr
		output, err := cmd.Output()
		got, printed, failures := figures{}, map[string]string{}, ""
		for line := range bytes.Lines(output) {
			var event struct {
				Action, Test, Output, Key, Value string
				Elapsed                          float64
			}
			_ = json.Unmarshal(line, &event)
			switch printed[event.Test] += event.Output; {
			case event.Action == "fail":
				failures += printed[event.Test]
			case event.Action == "attr":
				got[event.Key], _ = strconv.ParseFloat(event.Value, 64)
			case event.Action == "pass" && event.Test == test:
				got["seconds"] = event.Elapsed
			}
		}
		if _, passed := got["seconds"]; err != nil || !passed {
			return nil, errors.Join(fmt.Errorf("%s has not passed:\n%s", test, strings.TrimSpace(failures+printed[""])), err)
		}
		return got, nil
	}
}
