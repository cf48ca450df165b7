package validation

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func checkAddons(p *problems, path *field.Path, addons []v1.Addon) {
	checkManifests(p, path, addons)
	checkDependencies(p, path, addons)
	for i, addon := range addons {
		if timeout := addon.Timeout; timeout != nil && (timeout.Duration < time.Second || timeout.Duration > time.Hour) {
			p.add(path.Index(i).Child("timeout"), "must be between 1s and 1h")
		}
	}
}

func checkManifests(p *problems, path *field.Path, addons []v1.Addon) {
	owner := map[string]string{}
	for i, addon := range addons {
		at := path.Index(i).Child("manifest")
		objects, err := workload.ParseObjects(addon.Manifest)
		if err != nil {
			p.add(at, err.Error())
		}
		for _, object := range objects {
			ref := workload.RefOf(object)
			if first, twice := owner[ref.Key()]; twice {
				p.add(at, fmt.Sprintf("%s is also in addon %s", ref, first))
			}
			owner[ref.Key()] = addon.Name
		}
	}
}

func checkDependencies(p *problems, path *field.Path, addons []v1.Addon) {
	indexOf := make(map[string]int, len(addons))
	for i, addon := range addons {
		indexOf[addon.Name] = i
	}
	dependencies := make([][]int, len(addons))
	for i, addon := range addons {
		for j, name := range addon.Dependencies() {
			at := path.Index(i).Child("dependsOn").Index(j)
			switch other, listed := indexOf[name]; {
			case name == addon.Name:
				p.add(at, "an add-on cannot depend on itself")
			case !listed:
				p.add(at, fmt.Sprintf("%.80q is not the name of an add-on in spec.addons", name))
			default:
				dependencies[i] = append(dependencies[i], other)
			}
		}
	}
	cycle := findCycle(dependencies)
	if cycle == nil {
		return
	}
	var names []string
	for _, i := range cycle {
		names = append(names, addons[i].Name)
	}
	p.add(path.Index(cycle[0]).Child("dependsOn"), "the add-ons depend on each other in a cycle: "+strings.Join(names, " -> "))
}

// findCycle returns a path that ends where it starts, or nil if the graph has none.
// It follows each edge once and stops at the first cycle, since a graph can have exponentially many.
func findCycle(edges [][]int) []int {
	entered, finished := make([]bool, len(edges)), make([]bool, len(edges))
	var path []int
	var visit func(node int) []int
	visit = func(node int) []int {
		switch {
		case finished[node]:
			return nil
		case entered[node]:
			return append(path[slices.Index(path, node):], node)
		}
		entered[node] = true
		path = append(path, node)
		for _, next := range edges[node] {
			if cycle := visit(next); cycle != nil {
				return cycle
			}
		}
		path = path[:len(path)-1]
		finished[node] = true
		return nil
	}
	for node := range edges {
		if cycle := visit(node); cycle != nil {
			return cycle
		}
	}
	return nil
}
