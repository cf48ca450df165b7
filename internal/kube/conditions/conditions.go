// Package conditions sets status conditions and formats their messages.
package conditions

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// maxListed is how many items List names.
const maxListed = 3

// Set sets a condition to True or False.
func Set(list *[]metav1.Condition, generation int64, kind string, holds bool, reason, message string) {
	status := metav1.ConditionFalse
	if holds {
		status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(list, metav1.Condition{Type: kind, Status: status, Reason: reason, Message: message, ObservedGeneration: generation})
}

// Raise sets a condition to True if holds is true, and removes it otherwise.
func Raise(list *[]metav1.Condition, generation int64, kind string, holds bool, reason, message string) {
	if holds {
		Set(list, generation, kind, true, reason, message)
	} else {
		meta.RemoveStatusCondition(list, kind)
	}
}

// SetUnknown sets a condition to Unknown.
func SetUnknown(list *[]metav1.Condition, generation int64, kind, reason, message string) {
	meta.SetStatusCondition(list, metav1.Condition{
		Type: kind, Status: metav1.ConditionUnknown, Reason: reason, Message: message, ObservedGeneration: generation,
	})
}

// Get returns a condition, or the zero value.
func Get(list []metav1.Condition, kind string) metav1.Condition {
	if found := meta.FindStatusCondition(list, kind); found != nil {
		return *found
	}
	return metav1.Condition{}
}

// True reports whether a condition is True.
func True(list []metav1.Condition, kind string) bool { return meta.IsStatusConditionTrue(list, kind) }

// List joins the first few items, and counts the rest.
func List(items []string, separator string) string {
	if len(items) <= maxListed {
		return strings.Join(items, separator)
	}
	return fmt.Sprintf("%s%sand %d more", strings.Join(items[:maxListed], separator), separator, len(items)-maxListed)
}
