package lifecycle

import v1 "slipway.dev/slipway/pkg/apis/v1"

type reportedVersions struct {
	machineID string
	versions  v1.MachineVersions
}

// ReportVersions passes the versions that an engine sees on a Machine to the Machine controller, which alone writes its status.
func (r *Runtime) ReportVersions(namespace, name, machineID string, versions v1.MachineVersions) {
	report := reportedVersions{machineID, versions}
	if was, _ := r.versions.Swap(key(namespace, name), report); was != report {
		r.Machines.Enqueue(namespace, name)
	}
}

// Versions returns the versions last reported for a Machine, if this process has received any.
func (r *Runtime) Versions(m *v1.Machine) (v1.MachineVersions, bool) {
	found, _ := r.versions.Load(key(m.Namespace, m.Name))
	report, ok := found.(reportedVersions)
	return report.versions, ok && report.machineID == m.Annotations[v1.AnnotationID]
}

// ForgetVersions drops the report for a deleted Machine.
func (r *Runtime) ForgetVersions(namespace, name string) { r.versions.Delete(key(namespace, name)) }
