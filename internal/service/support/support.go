// Package support decides what of a cluster's resources and logs may go into a support bundle.
package support

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// LeftOut stands for a value that a bundle does not include.
const LeftOut = "(left out)"

// These list the fields of a spec that a bundle may include, other than numbers and booleans. A field that is added to the API
// stays out, with all that is below it, until it is listed here.
var (
	// structures are objects, or lists of them, whose own fields are checked in turn.
	structures = sets.New(
		"addons", "apiServer", "architectures", "autoscale", "bastion", "bootstrap", "chart", "components", "configMapKeyRef", "containerd",
		"contentFrom", "controlPlane", "controllerManager", "dns", "drain", "endpoint", "engine", "env", "etcd", "files", "healthCheck",
		"kubeProxy", "kubelet", "lifecycleHooks", "machine", "maintenance", "metadata", "network", "pin", "pki", "pools", "preDrain",
		"preTerminate", "proxy", "registries", "repeatedArgs", "runc", "s3", "scheduler", "secretKeyRef", "selector", "snapshots", "spec",
		"strategy", "taints", "template", "valueFrom", "windows",
	)
	// plain are names, addresses, versions and choices, or lists of them.
	plain = sets.New(
		"address", "agentVersion", "apiVersions", "approval", "bucket", "caSecret", "certificateLifetime", "cloudProvider", "clusterName",
		"creationTimestamp", "credentialSecret", "days", "deletePolicy", "deletionPolicy", "deletionTimestamp", "dependsOn", "domain", "driver",
		"duration", "effect", "extraSANs", "finalizers", "folder", "holdAfter", "host", "internalAddress", "joinTimeout", "key", "keySecret", "keys",
		"machine", "maxSurge", "maxUnavailable", "maxUnhealthy", "mode", "name", "namespace", "noProxy", "notReadyTimeout", "owner", "path",
		"plugin", "podCIDRs", "providerID", "region", "removeArgs", "roles", "schedule", "secret", "serviceCIDRs", "sha256", "snapshot",
		"snapshotName", "start", "timeZone", "timeout", "type", "upgrade", "usedBy", "user", "valuesSecret", "version", "zone",
	)
	// urls go in without their user, password and query.
	urls = sets.New("endpoint", "mirrors", "repository", "url")
	// annotations are those whose values go in. Of all others, only the name does.
	annotations = sets.New(
		v1.AnnotationID, v1.AnnotationClusterID, v1.AnnotationInitialized, v1.AnnotationPaused, v1.AnnotationAbandon, v1.AnnotationRetry,
		v1.AnnotationApprovedPlan, v1.AnnotationForceUpgrade, v1.AnnotationResumeUpgrade, v1.AnnotationDeleteSnapshot,
		v1.AnnotationDeleteMachine, v1.AnnotationExcludeDrain,
		v1.AnnotationRefresh, v1.AnnotationRestartedAt, v1.AnnotationAutoscaleMin, v1.AnnotationAutoscaleMax,
	)
	// facts are the fields of a status that Slipway fills from its own vocabulary. Its other text may quote a spec.
	facts = sets.New("driver", "name", "namespace", "phase", "state", "status", "target", "type", "verb", "version")

	// quantity is a flag's value that is too simple to be a secret: a switch, a small number, a duration or a size.
	quantity = regexp.MustCompile(`^(true|false|\d{1,5}(ms|s|m|h|Ki|Mi|Gi|%)?)$`)
)

type fields = map[string]json.RawMessage

// Filter describes resources for a bundle. It remembers what it has left out, and masks that wherever other text repeats it.
type Filter struct{ withheld Withheld }

// Learn remembers what a bundle leaves out of a resource. It is called for all resources before any text is masked.
func (f *Filter) Learn(object *unstructured.Unstructured) { describeSpec(object, &f.withheld) }

// Describe returns a value for each field of a resource that a bundle may have, and LeftOut for the others.
func (f *Filter) Describe(object *unstructured.Unstructured) map[string]string {
	values := describeSpec(object, &Withheld{})
	// A driver may copy a value from its config to a label.
	for name, value := range object.GetLabels() {
		if !strings.HasPrefix(name, v1.GroupVersion.Group+"/") {
			values["metadata.labels."+name] = f.Mask(value)
		}
	}
	f.describeStatus(values, "status", "", encode(object.Object["status"]))
	return values
}

// DescribeStatus returns a value for each field of a status, with what has been left out masked in its text.
func (f *Filter) DescribeStatus(status json.RawMessage) map[string]string {
	values := map[string]string{}
	f.describeStatus(values, "status", "", status)
	return values
}

// Mask hides what has been left out wherever a text repeats it.
func (f *Filter) Mask(text string) string { return f.withheld.Mask(text) }

func (f *Filter) describeStatus(values map[string]string, path, key string, value json.RawMessage) {
	var object fields
	var items []json.RawMessage
	var text string
	switch {
	case json.Unmarshal(value, &object) == nil:
		for key, inner := range object {
			f.describeStatus(values, path+"."+key, key, inner)
		}
	case json.Unmarshal(value, &items) == nil:
		for i, item := range items {
			f.describeStatus(values, itemPath(path, i, item), key, item)
		}
	case json.Unmarshal(value, &text) != nil:
		values[path] = string(value)
	case facts.Has(key):
		values[path] = text
	default:
		values[path] = f.Mask(text)
	}
}

// description is the metadata and spec of one resource, as they are being sorted into what goes in and what stays out.
type description struct {
	values   map[string]string
	withheld *Withheld
}

func describeSpec(object *unstructured.Unstructured, withheld *Withheld) map[string]string {
	d := description{values: map[string]string{}, withheld: withheld}
	object = object.DeepCopy()
	for _, field := range []string{"managedFields", "ownerReferences", "resourceVersion", "uid", "generateName"} {
		unstructured.RemoveNestedField(object.Object, "metadata", field)
	}
	d.add("metadata", "metadata", encode(object.Object["metadata"]))
	if value, found, _ := unstructured.NestedString(object.Object, "spec", "value"); found && object.GetKind() == "Setting" {
		d.values["spec.value"] = value
	} else {
		d.add("spec", "spec", encode(object.Object["spec"]))
	}
	return d.values
}

func (d description) add(path, key string, value json.RawMessage) {
	var object fields
	var items []json.RawMessage
	var text string
	known := structures.Has(key) || plain.Has(key) || urls.Has(key)
	switch {
	case json.Unmarshal(value, &object) == nil:
		d.addObject(path, key, object, value)
	case json.Unmarshal(value, &items) == nil && known:
		for i, item := range items {
			d.add(itemPath(path, i, item), key, item)
		}
	case items != nil:
		d.leaveOut(path, value)
	case json.Unmarshal(value, &text) != nil:
		d.values[path] = string(value)
	case plain.Has(key):
		d.values[path] = text
	case urls.Has(key):
		d.addURL(path, text)
	default:
		d.leaveOut(path, value)
	}
}

func (d description) addObject(path, key string, object fields, whole json.RawMessage) {
	var allowed func(name, value string) bool
	switch {
	case structures.Has(key):
		for key, value := range object {
			d.add(path+"."+key, key, value)
		}
		return
	case key == "labels" || key == "matchLabels":
		allowed = func(string, string) bool { return true }
	case key == "annotations":
		allowed = func(name, _ string) bool { return annotations.Has(name) }
	case key == "args":
		allowed = func(name, value string) bool { return quantity.MatchString(value) && !secretName.MatchString(name) }
	default:
		if object != nil {
			d.leaveOut(path, whole)
		}
		return
	}
	for name, value := range object {
		if text := textOf(value); allowed(name, text) {
			d.values[path+"."+name] = text
		} else if d.values[path+"."+name] = LeftOut; key == "args" || !strings.HasPrefix(name, v1.GroupVersion.Group+"/") {
			d.withhold(key, text)
		}
	}
}

// withhold remembers the value of a flag or an annotation.
func (d description) withhold(key, text string) {
	var applied unstructured.Unstructured
	// kubectl and others keep a whole earlier version of the resource in an annotation.
	if key == "annotations" && applied.UnmarshalJSON([]byte(text)) == nil {
		describeSpec(&applied, d.withheld)
	} else {
		d.withheld.AddText(text)
	}
}

func (d description) addURL(path, text string) {
	parsed, err := url.Parse(text)
	switch {
	case !strings.ContainsAny(text, "@?#"):
		d.values[path] = text
	case err != nil || parsed.Host == "":
		d.values[path] = LeftOut
		d.withheld.AddText(text)
	default:
		d.values[path] = (&url.URL{Scheme: parsed.Scheme, Host: parsed.Host, Path: parsed.Path}).String()
		for _, part := range []string{parsed.User.String(), parsed.RawQuery, parsed.Fragment} {
			d.withheld.AddText(part)
		}
	}
}

func (d description) leaveOut(path string, value json.RawMessage) {
	d.values[path] = LeftOut
	d.withheld.AddJSON(value)
}

// itemPath names an item of a list by its name, path or type if it has one, and else by its place.
func itemPath(path string, index int, item json.RawMessage) string {
	var keys struct{ Name, Path, Type string }
	// An item that is no object has none of them.
	_ = json.Unmarshal(item, &keys)
	return fmt.Sprintf("%s[%s]", path, cmp.Or(keys.Name, keys.Path, keys.Type, strconv.Itoa(index)))
}

// textOf returns a string without its quotes, and any other value as JSON.
func textOf(value json.RawMessage) (text string) {
	if json.Unmarshal(value, &text) != nil {
		return string(value)
	}
	return text
}

func encode[T any](value T) json.RawMessage {
	// All that is encoded here has been decoded from JSON.
	text, _ := json.Marshal(value)
	return text
}
