// Package handover is what a move or a restore asks of a server, and what that answers. Both are
// annotations on the Cluster, which is paused for as long as it has a request.
package handover

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/node/tunnel"
	"slipway.dev/slipway/pkg/drivers"
)

// The annotations.
const (
	AnnotationRequest = "slipway.dev/handover"
	AnnotationAnswer  = "slipway.dev/handover-answer"
)

// FormatVersion is that of a Request.
const FormatVersion = 1

// Step is how far a handover has come on one side.
type Step string

// The steps. A cluster that moves goes from Leave to Left, and its copy from Arrive to Take. Only
// the change to Left gives it away, and only after that is the copy told to Take, so at most one side acts.
const (
	// Leave is answered once nothing acts on the cluster any more.
	Leave Step = "Leave"
	// Left marks what remains of a cluster that is another plane's.
	Left Step = "Left"
	// Arrive is answered with what keeps the server from managing the cluster.
	Arrive Step = "Arrive"
	// Take has the server raise the epoch, bind the tunnels to itself, and remove the request.
	Take Step = "Take"
	// Copy marks a copy that is not whole: it is being made, or discarded.
	Copy Step = "Copy"
	// Recall marks a cluster whose copy is being discarded.
	Recall Step = "Recall"
	// Stay has the server take back a cluster that has not left, and remove the request.
	Stay Step = "Stay"
)

// Request is one side's record of a handover.
type Request struct {
	FormatVersion int  `json:"formatVersion"`
	Step          Step `json:"step"`
	// ID is that of the move, or of the backup.
	ID string `json:"id"`
	// Peer identifies the other management plane. It is empty in a restore.
	Peer string `json:"peer,omitempty"`
	// Round is new each time that the server is asked.
	Round string `json:"round"`
	// Gateway is the target's, if the cluster has hosts that dial out.
	Gateway *tunnel.Gateway `json:"gateway,omitempty"`
	// Epoch is the one to Take the cluster with.
	Epoch int64 `json:"epoch,omitempty"`
}

// OnCopy reports whether the request is the receiving side's.
func (r *Request) OnCopy() bool { return r.Step == Copy || r.Step == Arrive || r.Step == Take }

// Answer is the server's to one Round.
type Answer struct {
	Round    string   `json:"round"`
	Problems []string `json:"problems,omitempty"`
}

// RequestOf returns a Cluster's request, or nil if it has none.
func RequestOf(cluster metav1.Object) (*Request, error) {
	text, ok := cluster.GetAnnotations()[AnnotationRequest]
	if !ok {
		return nil, nil
	}
	r := &Request{}
	if err := json.Unmarshal([]byte(text), r); err != nil || r.FormatVersion != FormatVersion {
		return nil, fmt.Errorf("the annotation %s of Cluster %s is not a request of format version %d", AnnotationRequest, cluster.GetName(), FormatVersion)
	}
	return r, nil
}

// AnswerOf returns the last answer on a Cluster, or the zero value.
func AnswerOf(cluster metav1.Object) (a Answer) {
	_ = json.Unmarshal([]byte(cluster.GetAnnotations()[AnnotationAnswer]), &a)
	return a
}

// Text returns a Request or an Answer as its annotation has it.
func Text[T Request | Answer](value T) string {
	// Neither holds anything that JSON cannot encode.
	text, _ := json.Marshal(value)
	return string(text)
}

// Patch returns the merge patch that sets annotations, and removes those that are nil, if the Cluster is still as it was read.
func Patch(cluster metav1.Object, annotations map[string]*string) []byte {
	text, _ := json.Marshal(annotations)
	return fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q,"annotations":%s}}`, cluster.GetResourceVersion(), text)
}

// Surveyor is an engine that can tell, changing nothing, whether it reaches each of a cluster's nodes.
type Surveyor interface {
	// Survey names those that it does not. With compare, it also names those that are not as its state has them.
	Survey(ctx context.Context, r drivers.Request, compare bool) (problems []string, err error)
}

// Redirector is the machine driver that holds the tunnels, also of the hosts that a plugin has made.
type Redirector interface {
	// Redirect has a host dial a second gateway too. With nil, it has it dial this server's alone. It passes over a machine whose host does not dial out.
	Redirect(ctx context.Context, m drivers.Machine, also *tunnel.Gateway) error
}
