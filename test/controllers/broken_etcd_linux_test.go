package controllers

import "slipway.dev/slipway/internal/drivers/simulated/simulation"

func writingToEtcd(bytes int64) func(*env) {
	return func(e *env) { e.Simulate("a", func(c *simulation.Cluster) { c.WriteToEtcd(bytes) }) }
}

// These rows are about etcd's size.
func init() {
	brokenClusters = append(brokenClusters, []brokenCluster{{
		name: "etcd is nearly full", spec: withEtcdQuota(etcdQuota, ""),
		breakIt: writingToEtcd(etcdQuota * 0.85),
		reason:  "EtcdNearQuota", cause: "80% of its quota", remedy: "raise quota-backend-bytes", command: "kubectl patch ",
	}, {
		name: "etcd is full", spec: withEtcdQuota(etcdQuota, ""),
		breakIt: writingToEtcd(etcdQuota),
		reason:  "EtcdNoSpace", cause: "NOSPACE", remedy: "raise quota-backend-bytes", command: "kubectl patch ",
	}}...)
}
