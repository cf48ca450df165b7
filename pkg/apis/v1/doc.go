// Package v1 holds the resources of the API group slipway.dev/v1. The group
// grows by addition only: a released field keeps its name and its meaning.
//
// +kubebuilder:object:generate=true
// +groupName=slipway.dev
package v1
