// Package v1 defines the resources of the API group slipway.dev/v1. Fields are only ever added: a released field keeps its name and its
// meaning.
//
// +kubebuilder:object:generate=true
// +groupName=slipway.dev
package v1
