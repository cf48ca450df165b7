package service

import (
	"encoding/json"
	"fmt"
	"io"
	"time"
)

// AuditEntry is one line of the audit log. It holds no value from a request that could be secret.
type AuditEntry struct {
	FormatVersion int       `json:"formatVersion"`
	Time          time.Time `json:"time"`
	User          string    `json:"user"`
	Groups        []string  `json:"groups,omitempty"`
	// Address is empty for the command line.
	Address string `json:"address"`
	// ForwardedFor is what a proxy, or the caller, says of the address.
	ForwardedFor string `json:"forwardedFor,omitempty"`
	Action       string `json:"action"`
	Namespace    string `json:"namespace,omitempty"`
	Name         string `json:"name,omitempty"`
	Detail       string `json:"detail,omitempty"`
	Status       int    `json:"status"`
}

// Stamped returns the entry with its format version and the time, and with what a caller can choose cut to a length.
func (e AuditEntry) Stamped() AuditEntry {
	e.FormatVersion, e.Time = 1, time.Now().UTC()
	for _, text := range []*string{&e.ForwardedFor, &e.Namespace, &e.Name, &e.Detail} {
		*text = fmt.Sprintf("%.1000s", *text)
	}
	return e
}

// Append writes the entry as one line of JSON, in one write.
func (e AuditEntry) Append(to io.Writer) error { return json.NewEncoder(to).Encode(e) }
