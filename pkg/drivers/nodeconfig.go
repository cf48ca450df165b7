package drivers

import (
	"io/fs"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// File is a file for machines, with its content read.
type File struct {
	Path    string      `json:"path"`
	Mode    fs.FileMode `json:"mode"`
	Content []byte      `json:"content,omitempty"`
	// Secret is true if the content must never be shown.
	Secret bool `json:"secret,omitempty"`
	// Roles, unless empty, limits it to the machines that have one of them.
	Roles  []v1.Role          `json:"roles,omitempty"`
	UsedBy []v1.ComponentName `json:"usedBy,omitempty"`
}

// NodeConfig is what one group of machines has beyond its cluster's files and components.
type NodeConfig struct {
	Files      []File            `json:"files,omitempty"`
	Components v1.NodeComponents `json:"components,omitzero"`
}
