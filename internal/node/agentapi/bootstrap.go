package agentapi

import "time"

// Bootstrap is what a host runs once, before it gets its first node config.
type Bootstrap struct {
	Steps   []BootstrapStep `json:"steps"`
	Timeout time.Duration   `json:"timeout"`
}

// The hosts that a BootstrapStep may be limited to.
const (
	WithSystemd    = "systemd"
	WithoutSystemd = "no-systemd"
)

// BootstrapStep runs a command, or else creates a file, directory or link.
// Agents store a hash of its Go syntax, so renaming it or adding a field makes an unfinished bootstrap start over.
type BootstrapStep struct {
	Only string `json:"only,omitempty"`
	// Refusal is an error message. If a step that applies to the host has one, no step runs.
	Refusal string   `json:"refusal,omitempty"`
	Command []string `json:"command,omitempty"`

	Path    string `json:"path,omitempty"`
	Content []byte `json:"content,omitempty"`
	Append  bool   `json:"append,omitempty"`
	// Directory creates a directory instead of a file, and Link a symbolic link with that target.
	Directory bool   `json:"directory,omitempty"`
	Link      string `json:"link,omitempty"`
	// Mode is as chmod takes it. Owner is user:group, by name or number, and either may be empty.
	Mode  uint32 `json:"mode,omitempty"`
	Owner string `json:"owner,omitempty"`
}
