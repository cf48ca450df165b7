package machinegroup

import (
	"maps"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func testTemplate() (template v1.MachineTemplate) {
	template.Spec.Driver = "ec2"
	template.Spec.Config = &runtime.RawExtension{Raw: []byte(`{"size":1}`)}
	template.Spec.Roles = []v1.Role{v1.RoleWorker, v1.RoleEtcd}
	template.Spec.Zone = "a"
	template.Spec.Bootstrap.Secret = "boot"
	return template
}

func TestOnlyAChangeThatNeedsANewMachineChangesTheHash(t *testing.T) {
	// The first release stored this hash. A different one would replace every machine.
	const stored = "2d89d34b"
	type template = *v1.MachineTemplate
	for name, c := range map[string]struct {
		edit     func(template)
		replaces bool
	}{
		"nothing":        {func(template) {}, false},
		"order of roles": {func(m template) { m.Spec.Roles = []v1.Role{v1.RoleEtcd, v1.RoleWorker} }, false},
		"credential":     {func(m template) { m.Spec.CredentialSecret = "other" }, false},
		"node labels":    {func(m template) { m.Spec.Labels = map[string]string{"a": "b"} }, false},
		"annotations":    {func(m template) { m.Metadata.Annotations = map[string]string{"a": "b"} }, false},
		"driver":         {func(m template) { m.Spec.Driver = "ssh" }, true},
		"config":         {func(m template) { m.Spec.Config = nil }, true},
		"roles":          {func(m template) { m.Spec.Roles = m.Spec.Roles[:1] }, true},
		"zone":           {func(m template) { m.Spec.Zone = "b" }, true},
		"bootstrap data": {func(m template) { m.Spec.Bootstrap.Secret = "other" }, true},
		"restart":        {func(m template) { m.Metadata.Annotations = map[string]string{v1.AnnotationRestartedAt: "now"} }, true},
	} {
		edited := testTemplate()
		c.edit(&edited)
		if got := Hash(edited); (got != stored) != c.replaces {
			t.Errorf("%s: the hash is %s, and the stored one is %s", name, got, stored)
		}
	}
}

func TestATemplateOverwritesOnlyItsOwnLabelsAndOnlyWhenItChanges(t *testing.T) {
	m, template := &v1.Machine{}, testTemplate()
	template.Metadata.Labels = map[string]string{"kept": "1", "dropped": "1"}
	inherit(m, template)
	m.Labels["kept"], m.Labels["foreign"] = "edited", "1"
	if inherit(m, template) || m.Labels["kept"] != "edited" {
		t.Errorf("an unchanged template overwrote an edit: %v", m.Labels)
	}
	delete(template.Metadata.Labels, "dropped")
	if want := (map[string]string{"kept": "1", "foreign": "1"}); !inherit(m, template) || !maps.Equal(m.Labels, want) {
		t.Errorf("got %v, want %v", m.Labels, want)
	}
}
