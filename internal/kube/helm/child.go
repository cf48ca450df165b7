package helm

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/kube"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/sys/confined"
	"slipway.dev/slipway/pkg/drivers"
)

// session is one request in its child process.
type session struct {
	input
	// ctx is kept here because the interfaces through which Helm calls back pass none.
	ctx     context.Context
	config  *action.Configuration
	access  *access
	cluster workload.Client
	report  func(Progress)

	secrets secrets
	result  Result
	// hookPod is the fault of the first hook that has failed.
	hookPod *workload.PodFault
	// crdUpdates are applied once the chart has been rendered and admitted.
	crdUpdates []*unstructured.Unstructured
	// undoing is true from the start of a rollback, which nobody has asked for, and which therefore deletes less.
	undoing bool
	// uninstalling has all the objects of a release that is being uninstalled. Helm hides from its client those that it keeps itself.
	uninstalling []*unstructured.Unstructured
	// deleteErr is the error of the last deletion, which Helm leaves out of that of an uninstallation.
	deleteErr error
}

// The kinds of errors that a Problem tells apart.
type (
	permanentError  struct{ error }
	foreignError    struct{ error }
	rolledBackError struct{ error }
)

func runInChild(ctx context.Context, in input, parent confined.Parent[output]) output {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	kube.ManagedFieldsManager = workload.HelmFieldManager
	s := &session{input: in, ctx: ctx, config: action.NewConfiguration()}
	s.report = func(progress Progress) {
		progress.Pod = s.maskPod(progress.Pod)
		parent.Progress(output{Progress: progress})
	}
	if in.Offline {
		s.recordProblem(s.preview(nil))
		return output{Result: s.result}
	}
	if err := s.connect(&rest.Config{Host: "http://cluster", Dial: parent.Dial, QPS: -1, WarningHandler: rest.NoWarnings{}}); err != nil {
		return output{Error: err.Error()}
	}
	if err := s.run(); err != nil {
		return output{Error: fmt.Sprintf("read the history of release %s: %s", in.Ref, s.secrets.mask(err.Error()))}
	}
	return output{Result: s.result}
}

func (s *session) connect(config *rest.Config) (err error) {
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return secretsReader{next, &s.secrets} })
	if s.cluster, err = workload.Connect(s.ctx, config); err != nil {
		return err
	}
	if s.access, err = newAccess(config, s.Namespace, s.APIVersions); err != nil {
		return err
	}
	if err := s.config.Init(s.access, s.Namespace, "secret"); err != nil {
		return err
	}
	s.config.KubeClient = kubeClient{Client: s.config.KubeClient.(*kube.Client), session: s}
	s.config.Releases.Driver = labeler{Driver: s.config.Releases.Driver, admit: s.admit}
	return nil
}

// run carries out the request, and describes what the cluster runs afterwards. Its error is one of reading the history.
func (s *session) run() error {
	revisions, err := s.history()
	if err != nil {
		return err
	}
	switch s.Action {
	case Deploy:
		err = s.deploy(revisions)
	case RollBack:
		err = s.rollBackUnhealthy(revisions)
	case Uninstall:
		err = s.uninstall(revisions)
	case Preview:
		err = s.preview(revisions)
	}
	s.recordProblem(err)

	if revisions, err = s.history(); err != nil {
		return err
	}
	running := revisions.deployed()
	switch isPreview := s.Action == Preview; {
	case revisions.foreign() && (!isPreview || s.Archive == nil):
		return nil
	case running == nil && isPreview && s.Archive == nil && revisions.installed():
		// An install that has failed has objects to uninstall too.
		running = revisions[0]
	case running == nil:
		return nil
	}
	s.result.Deployed, err = s.describe(running)
	return err
}

func (s *session) history() (history, error) { return readHistory(s.config.Releases, s.Name) }

func (s *session) recordProblem(err error) {
	if err == nil {
		return
	}
	_, permanent := errors.AsType[permanentError](err)
	_, foreign := errors.AsType[foreignError](err)
	_, rolledBack := errors.AsType[rolledBackError](err)
	message := strings.Join(strings.Fields(s.secrets.mask(err.Error())), " ")
	s.result.Problem = &Problem{Message: message, Pod: s.maskPod(s.hookPod), Permanent: permanent, Foreign: foreign, RolledBack: rolledBack}
}

func (s *session) maskPod(pod *workload.PodFault) *workload.PodFault {
	if pod == nil {
		return nil
	}
	masked := *pod
	masked.Message, masked.Log = s.secrets.mask(pod.Message), s.secrets.mask(pod.Log)
	return &masked
}

// record adds an event about the release. what continues the sentence "Release NAME ...".
func (s *session) record(reason, what string) {
	s.result.Events = append(s.result.Events, drivers.Event{Reason: reason, Message: fmt.Sprintf("Release %s %s", s.Ref, what)})
}
