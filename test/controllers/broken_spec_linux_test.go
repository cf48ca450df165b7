package controllers

import v1 "slipway.dev/slipway/pkg/apis/v1"

func init() {
	brokenClusters = append(brokenClusters, brokenCluster{
		name:    "a pool outgrows the pod range",
		spec:    inFourRanges("1", ""),
		breakIt: func(e *env) { e.Apply("Cluster", "a", inFourRanges("4", "")) },
		reason:  v1.ReasonInvalidConfiguration, cause: "10.8.0.0/22 has room for 4", remedy: "undo the edit",
		fix: func(e *env) { e.Apply("Cluster", "a", inFourRanges("1", "")) },
	})
}
