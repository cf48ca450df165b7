package agentapi

import (
	"slices"
	"strings"
)

// isNoSpace reads an alarm as etcd's status gives it, which is text such as "memberID:1 alarm:NOSPACE".
func isNoSpace(alarm string) bool { return strings.Contains(alarm, "NOSPACE") }

// NoSpace reports whether etcd refuses writes because some member has reached its quota.
func (s EtcdStatus) NoSpace() bool { return slices.ContainsFunc(s.Alarms, isNoSpace) }

// OtherAlarms returns the alarms that are not about the quota.
func (s EtcdStatus) OtherAlarms() []string {
	return slices.DeleteFunc(slices.Clone(s.Alarms), isNoSpace)
}
