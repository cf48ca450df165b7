package transfer

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"slipway.dev/slipway/internal/drivers/handover"
	"slipway.dev/slipway/pkg/store"
)

// Progress shows the steps.
type Progress interface {
	// Run shows a step for as long as run takes.
	Run(name string, run func() error) error
	// Detail sets the text that is shown beside the current step. Several goroutines may call it.
	Detail(text string)
}

const (
	pollEvery = 100 * time.Millisecond
	askEvery  = 2 * time.Second
)

// errOvertaken means that a request is no longer the one that this command wrote.
var errOvertaken = errors.New("another command is handing the cluster over")

// side is one cluster in one management cluster.
type side struct {
	plane
	namespace, name string
	progress        Progress
}

// look returns the Cluster and its request. Either may be nil.
func (s side) look(ctx context.Context) (object, *handover.Request, error) {
	cluster, err := s.find(ctx, kindCluster, s.namespace, s.name)
	if cluster == nil {
		return nil, nil, err
	}
	request, err := handover.RequestOf(cluster)
	return cluster, request, err
}

// put replaces the request that was last seen, or nil, with the next. It fails if another command has replaced it first.
func (s side) put(ctx context.Context, seen *handover.Request, next handover.Request, admit func(cluster object) error) (*handover.Request, error) {
	next.FormatVersion, next.Round = handover.FormatVersion, rand.Text()
	return &next, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		cluster, present, err := s.look(ctx)
		switch {
		case err != nil:
			return err
		case cluster == nil, (present == nil) != (seen == nil), seen != nil && present.Round != seen.Round:
			return errOvertaken
		}
		if admit != nil {
			if err := admit(cluster); err != nil {
				return err
			}
		}
		patch := handover.Patch(cluster, map[string]*string{handover.AnnotationRequest: new(handover.Text(next))})
		_, err = s.of(cluster).Patch(ctx, s.name, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	})
}

// advance takes a request to another step.
func (s side) advance(ctx context.Context, seen *handover.Request, step handover.Step) (*handover.Request, error) {
	next := *seen
	next.Step = step
	return s.put(ctx, seen, next, nil)
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

// refusal holds the problems that a server still reports at the timeout, or says that none has answered.
type refusal struct{ problems []string }

func (r refusal) Error() string { return strings.Join(r.problems, "\n") }

// agree asks the server until it has no problem. It returns the request that is in place.
func (s side) agree(ctx context.Context, request *handover.Request, patience time.Duration) (*handover.Request, error) {
	// A running server gets enough time for one answer, however short the timeout is.
	const shortestSilence = time.Minute
	for started, asked := time.Now(), time.Now(); ; {
		cluster, present, err := s.look(ctx)
		if err != nil {
			return request, err
		}
		if present == nil || present.Round != request.Round {
			return request, errOvertaken
		}
		switch answer := handover.AnswerOf(cluster); {
		case answer.Round != request.Round && time.Since(asked) > max(patience, shortestSilence):
			return request, refusal{[]string{"no Slipway server at " + s.Config.Host + " has answered"}}
		case answer.Round != request.Round:
			err = pause(ctx, pollEvery)
		case len(answer.Problems) == 0:
			return request, nil
		case time.Since(started) > patience:
			return request, refusal{answer.Problems}
		default:
			s.progress.Detail(answer.Problems[0])
			if err = pause(ctx, askEvery); err == nil {
				request, err = s.advance(ctx, request, request.Step)
			}
			asked = time.Now()
		}
		if err != nil {
			return request, err
		}
	}
}

// take tells the server to manage a copy. The epoch is the time, so that it is
// also above that of a manager which has come and gone since the state was read.
func (s side) take(ctx context.Context, request *handover.Request) error {
	if request.Step == handover.Arrive {
		state, err := store.New(s.Kube.CoreV1()).Load(ctx, s.namespace, s.name)
		if err != nil {
			return err
		}
		next := *request
		next.Step, next.Epoch = handover.Take, max(state.Epoch+1, time.Now().Unix())
		if _, err := s.put(ctx, request, next, nil); err != nil {
			return err
		}
	}
	return s.awaitEnd(ctx)
}

// awaitEnd returns once the server has removed the request.
func (s side) awaitEnd(ctx context.Context) error {
	for {
		cluster, present, err := s.look(ctx)
		switch {
		case err != nil:
			return err
		case cluster == nil, present != nil && present.Step != handover.Take && present.Step != handover.Stay:
			return errOvertaken
		case present == nil:
			return nil
		}
		message := text(cluster, "status", "message")
		s.progress.Detail(message)
		if err := pause(ctx, pollEvery); err != nil {
			return fmt.Errorf("%w: the server at %s has not taken the cluster: %s", err, s.Config.Host, message)
		}
	}
}

// discard deletes a copy that has not been taken over, if there is one and same accepts its request.
func (s side) discard(ctx context.Context, same func(*handover.Request) bool) error {
	_, request, err := s.look(ctx)
	if request == nil || !same(request) {
		return err
	}
	if request.Step != handover.Arrive && request.Step != handover.Copy {
		return errOvertaken
	}
	if _, err := s.advance(ctx, request, handover.Copy); err != nil {
		return err
	}
	h, all, err := s.holding(ctx, s.namespace, s.name)
	if err != nil || h.cluster == nil {
		return err
	}
	// Another cluster may have come to use what was copied for this one.
	if len(ofKind(all, kindCluster)) == 1 {
		h.own = append(slices.DeleteFunc(all, func(o object) bool { return o.GetAnnotations()[annotationCopiedBy] != request.ID }), h.own...)
	}
	return s.forget(ctx, h)
}
