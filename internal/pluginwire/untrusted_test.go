package pluginwire

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	pb "slipway.dev/slipway/internal/pluginwire/driverpb"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

func TestAMalformedWaitCannotBreakAStatus(t *testing.T) {
	for name, c := range map[string]struct {
		sent *pb.Wait
		want v1.Wait
	}{
		"no reason":             {&pb.Wait{}, v1.Wait{Reason: defaultReason}},
		"a sentence for reason": {&pb.Wait{Reason: "It is stuck"}, v1.Wait{Reason: defaultReason}},
		"a bad machine name":    {&pb.Wait{Reason: "A", Machine: "a b"}, v1.Wait{Reason: "A"}},
		"a two-line command":    {&pb.Wait{Reason: "A", Command: "true\nfalse"}, v1.Wait{Reason: "A"}},
		"a long command":        {&pb.Wait{Reason: "A", Command: strings.Repeat("x", maxText+1)}, v1.Wait{Reason: "A"}},
		"impossible times":      {&pb.Wait{Reason: "A", SinceUnix: -1, NextRetryUnix: 1 << 50}, v1.Wait{Reason: "A"}},
		"a long message":        {&pb.Wait{Reason: "A", Message: strings.Repeat("x", maxMessage+1)}, v1.Wait{Reason: "A", Message: strings.Repeat("x", maxMessage)}},
	} {
		if diff := cmp.Diff([]v1.Wait{c.want}, waits([]*pb.Wait{c.sent})); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestTheListsAndLogsOfAResultAreLimited(t *testing.T) {
	r, err := Result(&pb.Result{
		Waits:  slices.Repeat([]*pb.Wait{{}}, 1000),
		Events: slices.Repeat([]*pb.Event{{Reason: "not a word"}}, 1000),
		Error:  &pb.Error{Process: &pb.FailedProcess{Log: strings.Repeat("x", 2*maxMessage) + "the cause"}},
	})
	if len(r.Waits) != maxWaits || len(r.Events) != maxEvents || r.Events[0].Reason != defaultReason {
		t.Errorf("there are %d waits, and the events %v", len(r.Waits), r.Events)
	}
	failed, ok := errors.AsType[*drivers.ProcessError](err)
	if !ok || len(failed.Log) != maxMessage || !strings.HasSuffix(failed.Log, "the cause") {
		t.Error("the error does not have the end of the log")
	}
}

func TestAllTextForPeopleIsMasked(t *testing.T) {
	const secret = "hunter2"
	wait := &pb.Wait{Reason: secret, Message: secret, Remedy: secret, Command: secret}
	failure := &pb.Error{Message: secret, Process: &pb.FailedProcess{Log: secret}, Explanation: wait}
	for _, reply := range []proto.Message{
		&pb.Result{Waits: []*pb.Wait{wait}, Events: []*pb.Event{{Reason: secret, Message: secret}}, Warnings: []string{secret}},
		&pb.Result{Members: map[string]*pb.MemberResult{"a": {Error: failure, WaitingFor: secret}}},
		&pb.Observation{Error: failure, Problem: secret, Warning: secret, WaitingFor: secret, Waits: []*pb.Wait{wait}},
	} {
		reply = proto.Clone(reply)
		Mask(reply.ProtoReflect(), func(string) string { return "masked" })
		if text := prototext.Format(reply); strings.Contains(text, secret) {
			t.Error(text)
		}
	}
}

func TestAnInvalidDescriptionIsRefused(t *testing.T) {
	for want, info := range map[string]*pb.Info{
		"its credential type":     {CredentialType: string(v1.SecretTypeState)},
		"is not an address range": {Ranges: []string{"10.0.0.0"}},
		"more than 32":            {Ranges: slices.Repeat([]string{"10.0.0.0/8"}, 33)},
		"its API port":            {ApiPort: 70000},
		"system objects":          {SystemObjects: make([]string, 1<<16)},
		"machines is":             {Machines: "some"},
		"takes no Machines":       {Machines: "required", PoolSchema: []byte("{}")},
		"not an SSHProvider":      {Access: []string{"ssh"}},
	} {
		if _, err := Info(info); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestAPluginHasTheAssumedFeaturesOnlyIfItDeclaresNothing(t *testing.T) {
	for _, c := range []struct {
		declared []string
		want     bool
	}{{nil, true}, {[]string{"Registries"}, true}, {[]string{"None"}, false}, {[]string{"OfALaterVersion"}, false}} {
		described, err := Info(&pb.Info{Features: c.declared})
		if err != nil || described.HasFeature(drivers.FeatureRegistries) != c.want {
			t.Errorf("%q: %+v, %v", c.declared, described, err)
		}
	}
}
