package convert

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/controllers/validation"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/text/naming"
	"slipway.dev/slipway/internal/text/yamltree"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

var (
	goneFlags = []string{
		"container-runtime", "container-runtime-endpoint", "docker-endpoint", "network-plugin", "cni-bin-dir", "cni-conf-dir", "image-pull-progress-deadline",
		"insecure-port", "insecure-bind-address", "logtostderr", "pod-eviction-timeout",
	}
	secretFlag = regexp.MustCompile(`(secret|password|token)$`)
	fileFlag   = regexp.MustCompile(`(file|config)$`)
)

// carries reports whether a flag is carried over, and notes what there is to say of it.
func carries(notes *notebook, entry *yamltree.Node, name, flag, value string) bool {
	switch refusal := validation.RefuseFlag(name, flag); {
	case entry.IsNull():
	case refusal != "":
		notes.add(entry, "not carried over: "+refusal)
	case slices.Contains(goneFlags, flag):
		notes.add(entry, "not carried over: it is for Docker, or Kubernetes no longer has it")
	case secretFlag.MatchString(flag):
		notes.add(entry, "not carried over: it holds a credential, which has no place in a spec")
	default:
		if strings.HasPrefix(value, "/") && (fileFlag.MatchString(flag) || strings.HasPrefix(value, "/etc/kubernetes/")) {
			notes.add(entry, "kept, but the new cluster does not create that file; put it in spec.files")
		}
		return true
	}
	return false
}

func readArgs(notes *notebook, from *yamltree.Node, name string, to *v1.Component) {
	for _, entry := range from.Entries() {
		if flag, value := strings.TrimLeft(entry.Key, "-"), entry.Text(); carries(notes, entry, name, flag, value) {
			setArg(to, flag, withoutAlwaysPull(notes, entry, flag, value))
		}
	}
}

// withoutAlwaysPull takes AlwaysPullImages out of a list of admission plugins, and returns the value of any other flag as it is.
func withoutAlwaysPull(notes *notebook, entry *yamltree.Node, flag, value string) string {
	plugins := strings.Split(value, ",")
	if flag != "enable-admission-plugins" || !slices.Contains(plugins, validation.AlwaysPullImages) {
		return value
	}
	noteAlwaysPull(notes, entry)
	return strings.Join(slices.DeleteFunc(plugins, func(plugin string) bool { return plugin == validation.AlwaysPullImages }), ",")
}

// noteAlwaysPull also applies to a file that names a registry, since that does not have Slipway's system images yet.
func noteAlwaysPull(notes *notebook, entry *yamltree.Node) {
	notes.add(entry, "AlwaysPullImages is not carried over, because CoreDNS could not start: the system images are in no registry; "+
		"push them with `slipway release push`, name that registry first in spec.registries, "+
		"and then add it to enable-admission-plugins in spec.components.apiServer.args")
}

// readRepeatedArgs comes after args, whose value of the same flag goes first.
func readRepeatedArgs(notes *notebook, from *yamltree.Node, name string, to *v1.Component) {
	for _, entry := range from.Entries() {
		flag, values := strings.TrimLeft(entry.Key, "-"), entry.Texts()
		if len(values) == 0 || !carries(notes, entry, name, flag, values[0]) {
			continue
		}
		if single, given := to.Args[flag]; given {
			values = append([]string{single}, values...)
			delete(to.Args, flag)
		}
		if flag == "enable-admission-plugins" {
			setArg(to, flag, withoutAlwaysPull(notes, entry, flag, strings.Join(values, ",")))
			continue
		}
		to.RepeatedArgs = append(to.RepeatedArgs, v1.RepeatedArg{Name: flag, Values: values})
	}
}

// variableForm is NAME=value. secretVariable matches one whose name or URL tells of a credential.
var (
	variableForm   = regexp.MustCompile(`(?s)^([A-Za-z_][A-Za-z0-9_]*)=(.*)$`)
	secretVariable = regexp.MustCompile(`(?i)^\w*(secret|pass|token|key)\w*=|://[^/]*@`)
)

func readEnv(notes *notebook, from *yamltree.Node, name string, to *v1.Component) {
	for _, item := range from.Items() {
		switch parts := variableForm.FindStringSubmatch(item.Text()); {
		case parts == nil:
			notes.add(item, "not carried over: it is not NAME=value")
		case secretVariable.MatchString(parts[0]):
			notes.add(item, "not carried over: it holds a credential; put that in a Secret, and name it in the component's env")
		case strings.HasPrefix(parts[1], "RKE_") || validation.OwnVariable(name, parts[1]):
			notes.add(item, "not carried over: it is RKE's own, or one that Slipway must set itself")
		default:
			to.Env = append(slices.DeleteFunc(to.Env, func(v v1.EnvVar) bool { return v.Name == parts[1] }), v1.EnvVar{Name: parts[1], Value: parts[2]})
		}
	}
}

func setArg(to *v1.Component, flag, value string) {
	if to.Args == nil {
		to.Args = map[string]string{}
	}
	// The flag replaces Slipway's own, without which a node could edit other nodes.
	if flag == "enable-admission-plugins" && !strings.Contains(value, "NodeRestriction") {
		value = strings.Trim("NodeRestriction,"+value, ",")
	}
	to.Args[flag] = value
}

func ranges(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' })
}

func (c *converter) addNames(list *yamltree.Node) {
	for _, name := range list.Items() {
		if c.cluster.Spec.Endpoint == nil {
			c.cluster.Spec.Endpoint = &v1.Endpoint{}
		}
		if names := &c.cluster.Spec.Endpoint.ExtraSANs; !slices.Contains(*names, name.Word()) {
			*names = append(*names, name.Word())
		}
	}
}

// plugin takes the name of a network plugin, and the name that stands for none.
func (c *converter) plugin(at *yamltree.Node, none string) {
	if name := at.Word(); name == none {
		c.cluster.Spec.Network.Plugin = v1.NetworkNone
	} else if name != "" {
		c.notes.add(at, fmt.Sprintf("the cluster gets Slipway's own VXLAN network; "+
			"to keep %s, set spec.network.plugin to none and put its manifest in spec.addons", name))
	}
}

func (c *converter) addAddon(at *yamltree.Node, name, manifest string) {
	objects, err := workload.ParseObjects(manifest)
	if err != nil {
		at.Refuse("must be YAML documents that each have apiVersion, kind and metadata.name")
	}
	if len(objects) == 0 {
		return
	}
	addon := v1.Addon{Name: c.unique(cmp.Or(naming.DNSLabel(name, 50), "addon")), Manifest: manifest}
	if len(manifest) > 100<<10 || slices.ContainsFunc(objects, func(o *unstructured.Unstructured) bool { return o.GetKind() == "Secret" }) {
		addon.Manifest, addon.Secret = "", c.addSecret(addon.Name, v1.SecretTypeAddon, map[string]string{"manifest": manifest})
	}
	c.cluster.Spec.Addons = append(c.cluster.Spec.Addons, addon)
}

// keyTable says, for each key that a format has, why it is not carried over, or nothing if it is.
type keyTable map[string]string

// newKeyTable takes, for each reason, paths without their indexes. A path that ends in a dot is the parent of those after it.
func newKeyTable(reasons map[string]string) keyTable {
	table := keyTable{}
	for reason, paths := range reasons {
		parent := ""
		for _, path := range strings.Fields(paths) {
			if strings.HasSuffix(path, ".") {
				parent = path
			} else {
				table[parent+path] = reason
			}
		}
	}
	for path := range maps.Clone(table) {
		for i, letter := range path {
			if letter == '.' {
				table[path[:i]] += ""
			}
		}
	}
	return table
}

var index = regexp.MustCompile(`\[[0-9]+\]`)

// reportRest notes each key that nothing has read. A key that the format has counts as unset while it is false or 0.
func reportRest(notes *notebook, unread []*yamltree.Node, table keyTable) {
	for _, n := range unread {
		path := index.ReplaceAllString(n.Path, "")
		switch reason, known := table[path]; {
		case !known:
			notes.add(n, "not carried over: "+table.locate(path, n.Key))
		case n.Zero():
		case reason == "" && len(n.Unread()) > 0:
			reportRest(notes, n.Unread(), table)
		default:
			notes.add(n, "not carried over: "+cmp.Or(reason, "it has no effect with the rest of this file"))
		}
	}
}

func (t keyTable) locate(path, key string) string {
	var homes, siblings []string
	for _, other := range slices.Sorted(maps.Keys(t)) {
		parent, name := "", other
		if i := strings.LastIndex(other, "."); i >= 0 {
			parent, name = other[:i+1], other[i+1:]
		}
		if name == key {
			homes = append(homes, other)
		} else if parent+key == path {
			siblings = append(siblings, name)
		}
	}
	if len(homes) > 0 {
		return "it is misplaced, and had no effect here; it belongs at " + conditions.List(homes, " or ")
	}
	return "the format has no such key" + naming.Suggest(key, siblings)
}
