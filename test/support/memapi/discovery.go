package memapi

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// discovery returns the discovery document at a path, or nil if there is none. Only Slipway's API group is listed.
func discovery(path string) ([]byte, error) {
	switch path {
	case "/version", "/api":
		return []byte("{}"), nil
	case "/apis":
		version := metav1.GroupVersionForDiscovery{GroupVersion: v1.GroupVersion.String(), Version: v1.GroupVersion.Version}
		group := metav1.APIGroup{Name: v1.GroupVersion.Group, Versions: []metav1.GroupVersionForDiscovery{version}, PreferredVersion: version}
		return json.Marshal(metav1.APIGroupList{Groups: []metav1.APIGroup{group}})
	case "/apis/" + v1.GroupVersion.String():
		all, err := kinds()
		if err != nil {
			return nil, err
		}
		list := metav1.APIResourceList{GroupVersion: v1.GroupVersion.String()}
		for resource, k := range all {
			if k.Group == v1.GroupVersion.Group {
				list.APIResources = append(list.APIResources, metav1.APIResource{Name: resource, Kind: k.Kind, Namespaced: k.namespaced})
			}
		}
		return json.Marshal(list)
	}
	return nil, nil
}
