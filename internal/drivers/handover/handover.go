// Package handover defines the requests that a move or a restore sends to a server, and the server's answers.
// Both are annotations on the Cluster, which is paused for as long as it has a request.
package handover

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/node/tunnel"
	"slipway.dev/slipway/pkg/drivers"
)

// The annotations.
const (
	AnnotationRequest = "slipway.dev/handover"
	AnnotationAnswer  = "slipway.dev/handover-answer"
)

// FormatVersion is the format version of a Request.
const FormatVersion = 1

// Step is how far a handover has come on one side.
type Step string

// The steps. A moving cluster goes from Leave to Left on the source, and from Arrive to Take on the target. The source gives
// it up only with the change to Left, and the target is told to Take only afterwards, so at most one side ever manages it.
const (
	// Leave is answered once nothing acts on the cluster any more.
	Leave Step = "Leave"
	// Left marks the leftover objects of a cluster that now belongs to another management cluster.
	Left Step = "Left"
	// Arrive is answered with the problems that would keep the server from managing the cluster.
	Arrive Step = "Arrive"
	// Take tells the server to raise the epoch, redirect the tunnels to itself, and remove the request.
	Take Step = "Take"
	// Copy marks an incomplete copy, which is being created or discarded.
	Copy Step = "Copy"
	// Recall marks a cluster whose copy is being discarded.
	Recall Step = "Recall"
	// Stay tells the server to resume managing a cluster that has not left, and to remove the request.
	Stay Step = "Stay"
)

// Request is one side's record of a handover.
type Request struct {
	FormatVersion int  `json:"formatVersion"`
	Step          Step `json:"step"`
	// ID identifies the move or the backup.
	ID string `json:"id"`
	// Peer identifies the other management cluster. It is empty in a restore.
	Peer string `json:"peer,omitempty"`
	// Round is unique to each request, so that an Answer can be matched to it.
	Round string `json:"round"`
	// Gateway is the target's gateway, if the cluster has hosts that connect to one.
	Gateway *tunnel.Gateway `json:"gateway,omitempty"`
	// Epoch is the epoch that the server uses after Take.
	Epoch int64 `json:"epoch,omitempty"`
}

// OnCopy reports whether the request is the receiving side's.
func (r *Request) OnCopy() bool { return r.Step == Copy || r.Step == Arrive || r.Step == Take }

// Answer is the server's reply to one Request.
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

// Text encodes a Request or an Answer as the value of its annotation.
func Text[T Request | Answer](value T) string {
	// Neither holds anything that JSON cannot encode.
	text, _ := json.Marshal(value)
	return string(text)
}

// Patch returns a merge patch that sets annotations and removes those that are nil. It fails if the Cluster changed since it was read.
func Patch(cluster metav1.Object, annotations map[string]*string) []byte {
	text, _ := json.Marshal(annotations)
	return fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q,"annotations":%s}}`, cluster.GetResourceVersion(), text)
}

// Surveyor is an engine that can check, without changing anything, whether it can reach each of a cluster's nodes.
type Surveyor interface {
	// Survey names the unreachable nodes. With compare, it also names the nodes that differ from the engine's state.
	Survey(ctx context.Context, r drivers.Request, compare bool) (problems []string, err error)
}

// Redirector is the machine driver that holds the tunnels, including those of hosts that plugins have created.
type Redirector interface {
	// Redirect makes a host connect to a second gateway as well. With nil, the host connects only to this server's gateway.
	// It ignores a machine whose host has no tunnel.
	Redirect(ctx context.Context, m drivers.Machine, also *tunnel.Gateway) error
}

// Redirect tells the hosts that dial out to dial a second gateway too, or with nil only this server's. It names those that have not confirmed.
func Redirect(ctx context.Context, registry *drivers.Registry, machines []drivers.Machine, also *tunnel.Gateway) []string {
	var redirectors []Redirector
	for _, info := range registry.MachineDrivers() {
		driver, _ := registry.MachineDriver(info.Name)
		if redirector, ok := driver.(Redirector); ok {
			redirectors = append(redirectors, redirector)
		}
	}
	problems := make([]string, len(machines))
	var group errgroup.Group
	group.SetLimit(32)
	for i, m := range machines {
		group.Go(func() error {
			for _, redirector := range redirectors {
				if err := redirector.Redirect(ctx, m, also); err != nil {
					problems[i] = fmt.Sprintf("machine %s: %v", m.Name, err)
				}
			}
			return nil
		})
	}
	_ = group.Wait()
	return slices.DeleteFunc(problems, func(problem string) bool { return problem == "" })
}
