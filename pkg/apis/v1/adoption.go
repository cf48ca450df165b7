package v1

import "encoding/json"

// AnnotationAdopted marks a Cluster that has adopted an existing cluster, and whose spec.deletionPolicy was chosen by
// a person. Earlier CRDs stored Delete as a default, so without this annotation an adopted cluster is always orphaned.
const AnnotationAdopted = "slipway.dev/adopted"

// adopts reports whether the engine's config has adopt: true, which takes over a cluster that was created elsewhere.
func (s *ClusterSpec) adopts() bool {
	if s.Engine.Config == nil {
		return false
	}
	var config struct {
		Adopt bool `json:"adopt"`
	}
	return json.Unmarshal(s.Engine.Config.Raw, &config) == nil && config.Adopt
}

// EffectiveDeletionPolicy returns spec.deletionPolicy with its default: Orphan for an adopted cluster, otherwise Delete.
func (c *Cluster) EffectiveDeletionPolicy() DeletionPolicy {
	policy := c.Spec.DeletionPolicy
	marked := c.Annotations[AnnotationAdopted] == "true"
	switch {
	case marked && policy == DeletionPolicyDelete:
		return DeletionPolicyDelete
	case marked, c.Spec.adopts(), policy == DeletionPolicyOrphan:
		return DeletionPolicyOrphan
	}
	return DeletionPolicyDelete
}

// MarkAdopted sets AnnotationAdopted once the Cluster's deletion policy is known not to be a stored default,
// and reports whether it changed the Cluster. It must be called before a new Cluster is given its ID.
func (c *Cluster) MarkAdopted() bool {
	if !c.Spec.adopts() || c.Annotations[AnnotationAdopted] == "true" {
		return false
	}
	isNew := c.Annotations[AnnotationID] == "" && c.Status.AppliedSpecHash == ""
	if !isNew && c.Spec.DeletionPolicy == DeletionPolicyDelete {
		return false
	}
	if c.Annotations == nil {
		c.Annotations = map[string]string{}
	}
	c.Annotations[AnnotationAdopted] = "true"
	return true
}
