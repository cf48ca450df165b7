package handover

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func annotated(key, value string) *metav1.ObjectMeta {
	return &metav1.ObjectMeta{Name: "dev", Annotations: map[string]string{key: value}}
}

func TestARequestIsReadAsItWasWritten(t *testing.T) {
	want := Request{FormatVersion: FormatVersion, Step: Take, ID: "move", Peer: "other", Round: "1", Epoch: 7}
	if got, err := RequestOf(annotated(AnnotationRequest, Text(want))); err != nil || *got != want {
		t.Errorf("%+v: %v", got, err)
	}
	if got, err := RequestOf(&metav1.ObjectMeta{}); got != nil || err != nil {
		t.Errorf("a Cluster with no request has %+v: %v", got, err)
	}
}

// If such a request counted as absent, two management clusters would act on one cluster.
func TestAnUnreadableRequestIsAnError(t *testing.T) {
	for _, text := range []string{"", "true", "{}", `{"formatVersion":2,"step":"Left"}`, `{"formatVersion":1,"step":`} {
		if got, err := RequestOf(annotated(AnnotationRequest, text)); got != nil || err == nil || !strings.Contains(err.Error(), "Cluster dev") {
			t.Errorf("%q gives %+v: %v", text, got, err)
		}
	}
}

func TestOnlyTheTargetsStepsAreOnACopy(t *testing.T) {
	for step, want := range map[Step]bool{Leave: false, Left: false, Recall: false, Stay: false, Copy: true, Arrive: true, Take: true} {
		if got := (&Request{Step: step}).OnCopy(); got != want {
			t.Errorf("%s: %t", step, got)
		}
	}
}

func TestAPatchHoldsOnlyForTheVersionThatWasRead(t *testing.T) {
	got := Patch(&metav1.ObjectMeta{ResourceVersion: "41"}, map[string]*string{"kept": new(`"x"`), "removed": nil})
	if want := `{"metadata":{"resourceVersion":"41","annotations":{"kept":"\"x\"","removed":null}}}`; string(got) != want {
		t.Errorf("got %s", got)
	}
}
