package nodeplan

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"slipway.dev/slipway/internal/agent/agentapi"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// FilesDefinition is the key in a plan's Definitions that stands for the spec's files.
const FilesDefinition = "files"

// componentOf maps a process to its name in a spec.
var componentOf = map[string]v1.ComponentName{
	Etcd: v1.ComponentEtcd, APIServer: v1.ComponentAPIServer, ControllerManager: v1.ComponentControllerManager, Scheduler: v1.ComponentScheduler,
	Containerd: v1.ComponentContainerd, Kubelet: v1.ComponentKubelet, KubeProxy: v1.ComponentKubeProxy,
}

// Components returns what the machines of a group run with: the cluster's settings, under the group's.
// Patches of configuration files stay the cluster's, since they are applied one after the other.
func Components(config drivers.Configuration, group string) v1.Components {
	all, own := config.Components, config.Groups[group].Components
	all.Kubelet, all.KubeProxy, all.Containerd = Overlay(all.Kubelet, own.Kubelet), Overlay(all.KubeProxy, own.KubeProxy), Overlay(all.Containerd, own.Containerd)
	all.Runc.Pin = cmp.Or(own.Runc.Pin, all.Runc.Pin)
	return all
}

// Overlay lays a pool's settings of a component over the cluster's. Whatever the pool says of a flag is all that counts.
func Overlay(base, over v1.Component) v1.Component {
	named := slices.Concat(FlagNames(over), over.RemoveArgs)
	args := map[string]string{}
	maps.Copy(args, base.Args)
	maps.DeleteFunc(args, func(name, _ string) bool { return slices.Contains(named, name) })
	maps.Copy(args, over.Args)
	base.Args, base.Pin = args, cmp.Or(over.Pin, base.Pin)
	base.RepeatedArgs = append(without(base.RepeatedArgs, func(a v1.RepeatedArg) bool { return slices.Contains(named, a.Name) }), over.RepeatedArgs...)
	base.RemoveArgs = append(without(base.RemoveArgs, func(name string) bool { return slices.Contains(named, name) }), over.RemoveArgs...)
	base.Env = append(without(base.Env, func(v v1.EnvVar) bool { return setsVariable(over, v.Name) }), over.Env...)
	return base
}

func without[T any](items []T, match func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), match)
}

func setsVariable(component v1.Component, name string) bool {
	return slices.ContainsFunc(component.Env, func(v v1.EnvVar) bool { return v.Name == name })
}

// FlagNames lists the flags that a component's settings give.
func FlagNames(component v1.Component) []string {
	names := slices.Sorted(maps.Keys(component.Args))
	for _, repeated := range component.RepeatedArgs {
		names = append(names, repeated.Name)
	}
	return names
}

// flagValues returns the values of each flag: Slipway's own, unless the component's settings remove or replace them.
func flagValues(own map[string]string, component v1.Component) map[string][]string {
	flags := map[string][]string{}
	for name, value := range own {
		if !slices.Contains(component.RemoveArgs, name) {
			flags[name] = []string{value}
		}
	}
	for name, value := range component.Args {
		flags[name] = []string{value}
	}
	for _, repeated := range component.RepeatedArgs {
		flags[repeated.Name] = repeated.Values
	}
	return flags
}

// environment lays a component's variables over Slipway's own.
func environment(own []string, component v1.Component) []string {
	env := without(own, func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return setsVariable(component, name)
	})
	for _, variable := range component.Env {
		env = append(env, variable.Name+"="+variable.Value)
	}
	return env
}

// Files returns the spec's files that a machine gets, sorted by path.
func Files(config drivers.Configuration, group string, roles []v1.Role) []drivers.File {
	byPath := map[string]drivers.File{}
	for _, file := range slices.Concat(config.Files, config.Groups[group].Files) {
		if len(file.Roles) == 0 || slices.ContainsFunc(file.Roles, func(role v1.Role) bool { return slices.Contains(roles, role) }) {
			byPath[file.Path] = file
		}
	}
	return slices.SortedFunc(maps.Values(byPath), func(a, b drivers.File) int { return cmp.Compare(a.Path, b.Path) })
}

// Collide reports whether two files cannot both exist.
func Collide(a, b string) bool {
	return a == b || strings.HasPrefix(a, b+"/") || strings.HasPrefix(b, a+"/")
}

// addFiles comes last, when all of Slipway's own paths are known.
func (b *builder) addFiles() {
	if len(b.files) == 0 {
		return
	}
	taken, sum := b.Paths(), sha256.New()
	for _, file := range b.files {
		if i := slices.IndexFunc(taken, func(other string) bool { return Collide(file.Path, other) }); i >= 0 {
			b.refuse(fmt.Errorf("the file %s is in the way of %s, which the machine has too", file.Path, taken[i]))
			continue
		}
		b.Files, taken = append(b.Files, agentapi.File{Path: file.Path, Mode: file.Mode, Content: file.Content}), append(taken, file.Path)
		_, _ = fmt.Fprintf(sum, "%q %o %x\n", file.Path, file.Mode, sha256.Sum256(file.Content))
	}
	// A file that restarts nothing can still break a host, so it too goes to one node at a time.
	b.passive[FilesDefinition] = fmt.Sprintf("%.6x", sum.Sum(nil))
}

// usedFiles lists the spec's files that say they are a process's, those that its settings name, and those that these name in turn.
func (b *builder) usedFiles(process string, component v1.Component) (paths []string) {
	if len(b.files) == 0 {
		return nil
	}
	texts := b.patches(process)
	for _, values := range flagValues(nil, component) {
		texts = append(texts, values...)
	}
	for _, variable := range component.Env {
		texts = append(texts, variable.Value)
	}
	use := func(file drivers.File) { paths, texts = append(paths, file.Path), append(texts, string(file.Content)) }
	for _, file := range b.files {
		if slices.Contains(file.UsedBy, componentOf[process]) {
			use(file)
		}
	}
	for i := 0; i < len(texts); i++ {
		named := mentions(texts[i])
		for _, file := range b.files {
			if !slices.Contains(paths, file.Path) && slices.ContainsFunc(named, func(name string) bool { return names(name, file.Path) }) {
				use(file)
			}
		}
	}
	return paths
}

// mentions finds what could be absolute paths in a flag, a variable or a configuration file of any format.
func mentions(text string) (paths []string) {
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return r <= ' ' || strings.ContainsRune(`"',;=[]{}()<>`, r) }) {
		// A colon may be part of a path, or stand between two.
		for _, part := range append(strings.Split(word, ":"), word) {
			if strings.HasPrefix(part, "/") {
				paths = append(paths, path.Clean(part))
			}
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// names is true of a file's own path, of its directory, and of a pattern that matches it.
func names(mention, file string) bool {
	if mention == file || mention == path.Dir(file) && mention != "/" {
		return true
	}
	matched, _ := path.Match(mention, file)
	return matched
}

// Runs reports whether a key of a plan's Definitions stands for a process or the agent.
func Runs(definition string) bool { return definition == "agent" || componentOf[definition] != "" }
