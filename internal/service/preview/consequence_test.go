package preview

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/settings"
	"slipway.dev/slipway/test/support/memcluster"
)

func TestWhichActionsAreDestructive(t *testing.T) {
	restart := v1.Action{Verb: v1.VerbRestart, Processes: []string{"kubelet"}, Disruptive: true}
	for _, test := range []struct {
		name, field string
		action      v1.Action
		want        bool
	}{
		{"a new machine", "spec.pools", v1.Action{Verb: v1.VerbCreate}, false},
		{"a drain", "spec.files", v1.Action{Verb: v1.VerbDrain, Disruptive: true}, false},
		{"a restart of processes", "spec.files", restart, false},
		{"a restart for an upgrade", "spec.version", restart, true},
		{"a reboot", "spec.files", v1.Action{Verb: v1.VerbRestart, Disruptive: true}, true},
		{"a deletion", "spec.pools", v1.Action{Verb: v1.VerbDelete, Disruptive: true}, true},
	} {
		change := Change{Fields: []Field{{Path: test.field}}, Plan: &v1.Plan{Actions: []v1.Action{test.action}}}
		if got := change.Destructive(); got != test.want {
			t.Errorf("%s: destructive is %t", test.name, got)
		}
	}
}

func TestWhichEditsDestroySomethingByThemselves(t *testing.T) {
	marked := func(annotation, value string) string {
		return fmt.Sprintf("metadata: {annotations: {%s: '%s'}}", annotation, value)
	}
	secret := func(kind corev1.SecretType, data string) string {
		return fmt.Sprintf("type: %s, data: {%s}", kind, data)
	}
	c := memcluster.New(t)
	for _, test := range []struct {
		kind, before, after string
		want                bool
	}{
		{"MachineSet", "spec: {replicas: 3}", "spec: {replicas: 2}", true},
		{"MachineSet", "spec: {replicas: 3}", "spec: {replicas: 4}", false},
		{"Machine", "", marked(v1.AnnotationDiscardData, "true"), true},
		{"Machine", "", marked(v1.AnnotationDiscardData, "false"), false},
		{"EtcdSnapshot", "", marked(v1.AnnotationDeleteSnapshot, "true"), true},
		{"EtcdSnapshot", marked(v1.AnnotationDeleteSnapshot, "true"), marked(v1.AnnotationDeleteSnapshot, "true"), false},
		{"Secret", secret(v1.SecretTypeSnapshotKey, "key: YQ=="), secret(v1.SecretTypeSnapshotKey, "key: Yg=="), true},
		{"Secret", secret(v1.SecretTypeSnapshotKey, "key: YQ=="), secret(v1.SecretTypeSnapshotKey, "key: YQ==, more: Yg=="), false},
		{"Secret", secret(v1.SecretTypeState, "state: YQ=="), secret(v1.SecretTypeState, ""), true},
		{"Secret", secret(v1.SecretTypeS3, "key: YQ=="), secret(v1.SecretTypeS3, "key: Yg=="), false},
		{"Setting", "spec: {value: 'false'}", "spec: {value: 'true'}", true},
		{"Setting", "spec: {value: 'true'}", "spec: {value: 'false'}", false},
	} {
		name := settings.DeleteStrayInstances.Name
		change := compare(Edit{Before: c.Object(test.kind, name, test.before), After: c.Object(test.kind, name, test.after)})
		if got := change.Destructive(); got != test.want {
			t.Errorf("%s from {%s} to {%s}: destructive is %t", test.kind, test.before, test.after, got)
		}
	}
}
