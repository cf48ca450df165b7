package validation

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// Machine checks a defaulted Machine.
func Machine(machine *v1.Machine, registry *drivers.Registry) field.ErrorList {
	var p problems
	p.machineConfig(field.NewPath("spec"), machine.Spec.MachineConfig, registry)
	p.nodeOptions(field.NewPath("spec"), machine.Spec.NodeOptions)
	return p.sorted()
}

// MachineSet checks a defaulted MachineSet.
func MachineSet(set *v1.MachineSet, registry *drivers.Registry) field.ErrorList {
	var p problems
	p.template(set.Spec.Template, set.Spec.ClusterName, registry)
	p.selector(set.Spec.Selector, set.Spec.Template)
	return p.sorted()
}

// MachineDeployment checks a defaulted MachineDeployment.
func MachineDeployment(pool *v1.MachineDeployment, registry *drivers.Registry) field.ErrorList {
	var p problems
	p.template(pool.Spec.Template, pool.Spec.ClusterName, registry)
	p.selector(pool.Spec.Selector, pool.Spec.Template)
	p.strategy(field.NewPath("spec", "strategy"), pool.Spec.Strategy)
	p.healthCheck(field.NewPath("spec", "healthCheck"), pool.Spec.HealthCheck)
	return p.sorted()
}

// ControlPlane checks a defaulted ControlPlane.
func ControlPlane(plane *v1.ControlPlane, registry *drivers.Registry) field.ErrorList {
	var p problems
	p.template(plane.Spec.Template, plane.Spec.ClusterName, registry)
	p.healthCheck(field.NewPath("spec", "healthCheck"), plane.Spec.HealthCheck)
	return p.sorted()
}

func (p *problems) template(template v1.MachineTemplate, cluster string, registry *drivers.Registry) {
	path := field.NewPath("spec", "template")
	spec := path.Child("spec")
	p.labels(path.Child("metadata", "labels"), template.Metadata.Labels)
	p.machineConfig(spec, template.Spec.MachineConfig, registry)
	p.nodeOptions(spec, template.Spec.NodeOptions)
	if name := template.Spec.ClusterName; name != "" && name != cluster {
		p.add(spec.Child("clusterName"), "must be empty or equal to spec.clusterName")
	}
	if name, given := template.Metadata.Labels[v1.LabelCluster]; given && name != cluster {
		p.add(path.Child("metadata", "labels").Key(v1.LabelCluster), "must be equal to spec.clusterName")
	}
	if template.Spec.ProviderID != "" {
		p.add(spec.Child("providerID"), "a template makes many machines, so it can name no instance")
	}
	for _, annotation := range []string{v1.AnnotationID, v1.AnnotationClusterID} {
		if _, given := template.Metadata.Annotations[annotation]; given {
			p.add(path.Child("metadata", "annotations").Key(annotation), "Slipway sets this on each Machine")
		}
	}
}

func (p *problems) selector(selector metav1.LabelSelector, template v1.MachineTemplate) {
	path := field.NewPath("spec", "selector")
	switch parsed, err := metav1.LabelSelectorAsSelector(&selector); {
	case err != nil:
		p.add(path, err.Error())
	case parsed.Empty():
		p.add(path, "an empty selector matches nothing; give it labels of the template")
	case !parsed.Matches(labels.Set(template.Metadata.Labels)):
		p.add(path, "does not match spec.template.metadata.labels")
	}
}

func (p *problems) labels(path *field.Path, all map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(all)) {
		p.addAll(path.Key(key), key, validation.IsQualifiedName(key))
		p.addAll(path.Key(key), all[key], validation.IsValidLabelValue(all[key]))
	}
}

func (p *problems) nodeOptions(path *field.Path, options v1.NodeOptions) {
	p.labels(path.Child("labels"), options.Labels)
	for i, taint := range options.Taints {
		at := path.Child("taints").Index(i)
		p.addAll(at.Child("key"), taint.Key, validation.IsQualifiedName(taint.Key))
		p.addAll(at.Child("value"), taint.Value, validation.IsValidLabelValue(taint.Value))
		if slices.ContainsFunc(options.Taints[:i], func(other v1.Taint) bool { return other.Key == taint.Key && other.Effect == taint.Effect }) {
			p.add(at, "an earlier taint has the same key and effect")
		}
	}
}

func (p *problems) strategy(path *field.Path, strategy v1.Strategy) {
	if !slices.Contains([]v1.StrategyType{"", v1.StrategyRollingUpdate, v1.StrategyOnDelete}, strategy.Type) {
		p.add(path.Child("type"), fmt.Sprintf("unknown strategy %q; use RollingUpdate or OnDelete", strategy.Type))
	}
	surge := p.amount(path.Child("maxSurge"), strategy.MaxSurge, 1)
	if unavailable := p.share(path.Child("maxUnavailable"), strategy.MaxUnavailable); surge == 0 && unavailable == 0 {
		p.add(path.Child("maxSurge"), "maxSurge and maxUnavailable are both 0, so no machine could be replaced")
	}
}

func (p *problems) healthCheck(path *field.Path, check *v1.HealthCheck) {
	if check != nil {
		p.share(path.Child("maxUnhealthy"), check.MaxUnhealthy)
	}
}

// share checks a number or a percentage of a group, which cannot exceed 100%.
func (p *problems) share(path *field.Path, amount *intstr.IntOrString) int {
	figure := p.amount(path, amount, 0)
	if figure > 100 && amount.Type == intstr.String {
		p.add(path, fmt.Sprintf("%q is not a percentage up to 100%%", amount.String()))
	}
	return figure
}

// amount checks a number or a percentage, and returns its figure.
func (p *problems) amount(path *field.Path, amount *intstr.IntOrString, fallback int) int {
	if amount == nil {
		return fallback
	}
	digits, percent := strings.CutSuffix(amount.String(), "%")
	figure, err := strconv.Atoi(digits)
	if err != nil || figure < 0 || !percent && amount.Type == intstr.String {
		p.add(path, fmt.Sprintf("%q is not a whole number without quotes, or a percentage", amount.String()))
		return -1
	}
	return figure
}
