package metrics

import (
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/security/pki"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Fleet is what a leader has in its caches.
type Fleet struct {
	Clusters  []*v1.Cluster
	Machines  []*v1.Machine
	Snapshots []*v1.EtcdSnapshot
}

func perCluster(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{"namespace", "cluster"}, labels...), nil)
}

var (
	leader         = prometheus.NewDesc("slipway_leader", "1 on the server that leads and has full caches, which alone reports on clusters.", nil, nil)
	clusterInfo    = perCluster("slipway_cluster_info", "Always 1.", "driver", "version")
	clusterPhase   = perCluster("slipway_cluster_phase", "1 for the phase that a cluster is in.", "phase")
	clusterReady   = perCluster("slipway_cluster_ready", "1 while a cluster that has been created is healthy, else 0.")
	needsAttention = perCluster("slipway_cluster_needs_attention", "1 while a cluster's condition NeedsAttention is True, else 0.")
	waitStart      = perCluster("slipway_cluster_wait_start_timestamp_seconds", "When the oldest of a cluster's waits with a reason began.", "reason", "needs_attention")
	failedAttempts = perCluster("slipway_cluster_failed_attempts", "How often in a row a cluster's spec has failed or been refused.")
	backingOff     = perCluster("slipway_cluster_machines_backing_off", "Machines that have failed and wait for their next try.")
	nodes          = perCluster("slipway_cluster_nodes", "A cluster's Nodes.")
	readyNodes     = perCluster("slipway_cluster_ready_nodes", "Those of a cluster's Nodes that are Ready.")
	machines       = perCluster("slipway_cluster_machines", "A cluster's Machines, by phase.", "phase")
	voters         = perCluster("slipway_etcd_voters", "The members of a cluster's etcd that have a vote.")
	healthyVoters  = perCluster("slipway_etcd_healthy_voters", "Those of the voters that answer, or 0 if none of them leads.")
	certificateEnd = perCluster("slipway_certificate_expiry_timestamp_seconds", "When the first of a cluster's certificates of a kind, leaf or authority, expires.", "kind")
	leafLifetime   = perCluster("slipway_certificate_lifetime_seconds", "How long a cluster's leaf certificates are issued for.")
	lastSnapshot   = perCluster("slipway_snapshot_last_timestamp_seconds", "When the newest snapshot was taken; of a cluster with a bucket, the newest that is there.")
	snapshotDue    = perCluster("slipway_snapshot_due_timestamp_seconds", "When the schedule asks for the snapshot after that one.")
	deletionStart  = perCluster("slipway_deletion_started_timestamp_seconds", "When the deletion of a Cluster or Machine that still exists was asked for.", "kind", "name")
)

// Collector reports on a fleet from its statuses at each scrape, so that nothing outlives its object.
// The function returns nil on a server that stands by.
type Collector func() *Fleet

// Describe implements prometheus.Collector.
func (Collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		leader, clusterInfo, clusterPhase, clusterReady, needsAttention, waitStart, failedAttempts, backingOff, nodes, readyNodes, machines,
		voters, healthyVoters, certificateEnd, leafLifetime, lastSnapshot, snapshotDue, deletionStart,
	} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (c Collector) Collect(out chan<- prometheus.Metric) {
	fleet := c()
	if out <- prometheus.MustNewConstMetric(leader, prometheus.GaugeValue, truth(fleet != nil)); fleet == nil {
		return
	}
	reports := map[[2]string]*report{}
	of := func(namespace, cluster string) *report {
		key := [2]string{namespace, cluster}
		if reports[key] == nil {
			reports[key] = &report{out: out, labels: key[:]}
		}
		return reports[key]
	}
	for _, cluster := range fleet.Clusters {
		of(cluster.Namespace, cluster.Name).cluster = cluster
	}
	for _, m := range fleet.Machines {
		r := of(m.Namespace, m.Spec.ClusterName)
		r.machines = append(r.machines, m)
	}
	for _, s := range fleet.Snapshots {
		r := of(s.Namespace, s.Spec.ClusterName)
		r.snapshots = append(r.snapshots, s)
	}
	for _, r := range reports {
		if r.ofMachines(); r.cluster != nil {
			r.ofCluster()
		}
	}
}

func truth(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

// report is the metrics of one cluster. Machines may name one that does not exist.
type report struct {
	out       chan<- prometheus.Metric
	labels    []string
	cluster   *v1.Cluster
	machines  []*v1.Machine
	snapshots []*v1.EtcdSnapshot
}

func (r *report) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	r.out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, slices.Concat(r.labels, labels)...)
}

func (r *report) moment(desc *prometheus.Desc, at *metav1.Time, labels ...string) {
	if !at.IsZero() {
		r.gauge(desc, float64(at.Unix()), labels...)
	}
}

func (r *report) ofMachines() {
	phases := map[v1.MachinePhase]float64{}
	for _, m := range r.machines {
		phases[m.Status.Phase]++
		r.moment(deletionStart, m.DeletionTimestamp, "Machine", m.Name)
	}
	for phase, count := range phases {
		if phase != "" {
			r.gauge(machines, count, string(phase))
		}
	}
}

func (r *report) ofCluster() {
	status := &r.cluster.Status
	r.gauge(clusterInfo, 1, status.Driver, status.Version)
	r.gauge(clusterPhase, 1, string(status.Phase))
	r.ofWaits()
	// What the status says of the health of a cluster that is going is no longer kept up.
	if r.moment(deletionStart, r.cluster.DeletionTimestamp, "Cluster", r.cluster.Name); r.cluster.DeletionTimestamp != nil {
		return
	}
	r.ofFailures()
	provisioned := conditions.Get(status.Conditions, v1.ConditionProvisioned)
	if provisioned.Status != metav1.ConditionTrue {
		return
	}
	r.gauge(clusterReady, truth(conditions.True(status.Conditions, v1.ConditionReady)))
	if status.Nodes != nil {
		r.gauge(nodes, float64(status.Nodes.Total))
		r.gauge(readyNodes, float64(status.Nodes.Ready))
	}
	r.moment(certificateEnd, status.AuthoritiesExpire, "authority")
	if r.moment(certificateEnd, status.CertificatesExpire, "leaf"); status.CertificatesExpire != nil {
		lifetime := pki.Lifetime
		if given := r.cluster.Spec.PKI.CertificateLifetime; given != nil {
			lifetime = given.Duration
		}
		r.gauge(leafLifetime, lifetime.Seconds())
	}
	// What the status says of a paused cluster's etcd and snapshots is not kept up.
	if status.Phase != v1.ClusterPaused {
		r.ofEtcd()
		r.ofSnapshots(provisioned.LastTransitionTime.Time)
	}
}

func (r *report) ofWaits() {
	status := &r.cluster.Status
	r.gauge(needsAttention, truth(conditions.True(status.Conditions, v1.ConditionNeedsAttention)))
	starts := map[[2]string]*metav1.Time{}
	for _, wait := range status.Waits {
		labels := [2]string{wait.Reason, strconv.FormatBool(wait.NeedsAttention)}
		if starts[labels] == nil || wait.Since.Before(starts[labels]) {
			starts[labels] = wait.Since
		}
	}
	for labels, since := range starts {
		r.moment(waitStart, since, labels[:]...)
	}
}

func (r *report) ofFailures() {
	status, attempts, failed := &r.cluster.Status, 0.0, map[string]bool{}
	if status.Failure != nil {
		attempts = float64(max(status.Failure.Attempts, 1))
	}
	for _, member := range status.Members {
		if member.NextRetry != nil {
			failed[member.Name] = true
		}
	}
	for _, m := range r.machines {
		if m.Status.Phase == v1.MachineFailed || conditions.Get(m.Status.Conditions, v1.ConditionReady).Reason == v1.ReasonError {
			failed[m.Name] = true
		}
	}
	r.gauge(failedAttempts, attempts)
	r.gauge(backingOff, float64(len(failed)))
}

// ofEtcd counts a member that has joined and cannot be asked as a voter that is down.
func (r *report) ofEtcd() {
	var all, answering, led float64
	for _, member := range r.cluster.Status.Members {
		switch {
		case member.Etcd == v1.EtcdVoter, member.Etcd == v1.EtcdLeader:
			all, answering, led = all+1, answering+1, max(led, truth(member.Etcd == v1.EtcdLeader))
		case member.Etcd == "" && member.Joined:
			all += truth(slices.ContainsFunc(r.machines, func(m *v1.Machine) bool { return m.Name == member.Name && m.Spec.HasRole(v1.RoleEtcd) }))
		}
	}
	if all > 0 {
		r.gauge(voters, all)
		r.gauge(healthyVoters, answering*led)
	}
}

func (r *report) ofSnapshots(created time.Time) {
	var settings v1.Snapshots
	if r.cluster.Spec.Snapshots != nil {
		settings = *r.cluster.Spec.Snapshots
	}
	var newest *metav1.Time
	for _, s := range r.snapshots {
		if taken := s.Status.TakenAt; taken != nil && (settings.S3 == nil || s.Status.URL != "") && (newest == nil || newest.Before(taken)) {
			newest, created = taken, taken.Time
		}
	}
	r.moment(lastSnapshot, newest)
	// Other engines have no default schedule.
	if settings.Schedule == "" && r.cluster.Status.Driver != "native" {
		return
	}
	if due, err := snapshot.PolicyOf(settings).Next(created); err == nil {
		r.gauge(snapshotDue, float64(due.Unix()))
	}
}
