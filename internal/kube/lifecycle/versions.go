package lifecycle

import v1 "slipway.dev/slipway/pkg/apis/v1"

type reportedVersions struct {
	machineID string
	versions  v1.MachineVersions
}

// ReportVersions hands what an engine knows of a Machine to the one writer of that Machine's status.
func (r *Runtime) ReportVersions(namespace, name, machineID string, versions v1.MachineVersions) {
	report := reportedVersions{machineID, versions}
	if was, _ := r.versions.Swap(key(namespace, name), report); was != report {
		r.Machines.Enqueue(namespace, name)
	}
}

// Versions returns the last report on a Machine, if this process has had one.
func (r *Runtime) Versions(m *v1.Machine) (v1.MachineVersions, bool) {
	found, _ := r.versions.Load(key(m.Namespace, m.Name))
	report, ok := found.(reportedVersions)
	return report.versions, ok && report.machineID == m.Annotations[v1.AnnotationID]
}

// ForgetVersions drops the report on a Machine that is gone.
func (r *Runtime) ForgetVersions(namespace, name string) { r.versions.Delete(key(namespace, name)) }
