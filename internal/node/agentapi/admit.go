package agentapi

import (
	"fmt"
	"path"
	"slices"
)

// Admit returns the plan that an agent stores when it is given p while it holds
// current, which may be nil: p with the content of the files whose identity is unchanged.
func (p NodeConfig) Admit(current *NodeConfig) (NodeConfig, error) {
	if p.FormatVersion < 1 || p.FormatVersion > FormatVersion {
		return p, fmt.Errorf("the plan has format version %d, and this agent reads up to %d", p.FormatVersion, FormatVersion)
	}
	kept := map[string]File{}
	if current != nil {
		if current.ClusterID != p.ClusterID || current.MachineID != p.MachineID {
			return p, fmt.Errorf("%w: it is machine %s of cluster %s", ErrOtherOwner, current.MachineID, current.ClusterID)
		}
		if p.Epoch < current.Epoch {
			return p, fmt.Errorf("%w: it has seen epoch %d, and this is %d", ErrStaleEpoch, current.Epoch, p.Epoch)
		}
		for _, file := range current.Files {
			kept[file.Path] = file
		}
	}
	p.Files = slices.Clone(p.Files)
	for i, file := range p.Files {
		switch {
		case file.Identity == "":
		case file.Identity == kept[file.Path].Identity:
			p.Files[i].Content = kept[file.Path].Content
		case len(file.Content) == 0:
			return p, fmt.Errorf("%s is new to this host and came without content", file.Path)
		}
	}
	seen := map[string]bool{}
	for _, name := range p.Paths() {
		if !path.IsAbs(name) || path.Clean(name) != name || name == "/" || seen[name] {
			return p, fmt.Errorf("%q is listed twice or is not a clean absolute path", name)
		}
		seen[name] = true
	}
	return p, nil
}

// Paths lists where the plan puts programs and files.
func (p NodeConfig) Paths() []string {
	var paths []string
	for _, program := range p.Programs {
		paths = append(paths, program.Path)
	}
	for _, file := range p.Files {
		paths = append(paths, file.Path)
	}
	return paths
}

// Identities returns what Status.Identities reports for the plan.
func (p NodeConfig) Identities() map[string]string {
	identities := map[string]string{}
	for _, file := range p.Files {
		if file.Identity != "" {
			identities[file.Path] = file.Identity
		}
	}
	return identities
}
