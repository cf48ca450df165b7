package agentapi

import "time"

// Bootstrap is what a host does once, before it gets its first plan.
type Bootstrap struct {
	Steps   []BootstrapStep `json:"steps"`
	Timeout time.Duration   `json:"timeout"`
}

// The hosts that a BootstrapStep may be limited to.
const (
	WithSystemd    = "systemd"
	WithoutSystemd = "no-systemd"
)

// BootstrapStep runs a command, or else makes what is at a path.
type BootstrapStep struct {
	Only string `json:"only,omitempty"`
	// Refusal keeps any step from being taken.
	Refusal string   `json:"refusal,omitempty"`
	Command []string `json:"command,omitempty"`

	Path    string `json:"path,omitempty"`
	Content []byte `json:"content,omitempty"`
	Append  bool   `json:"append,omitempty"`
	// Directory or Link, the target of a symbolic link, make something other than a file.
	Directory bool   `json:"directory,omitempty"`
	Link      string `json:"link,omitempty"`
	// Mode is as chmod takes it. Owner is user:group, by name or number, and either may be empty.
	Mode  uint32 `json:"mode,omitempty"`
	Owner string `json:"owner,omitempty"`
}
