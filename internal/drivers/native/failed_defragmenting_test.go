package native

import (
	"testing"

	"slipway.dev/slipway/internal/drivers/native/etcdspace"
)

func TestAMemberThatIsBeingDefragmentedHasNotFailed(t *testing.T) {
	silent := stackedMember("b", hasDeadEtcd)
	c := &cluster{engine: &engine{}, state: &state{}, nodes: []*node{stackedMember("a"), silent}}
	job := &spaceJob{step: etcdspace.Step{Action: etcdspace.Defragment, Member: etcdspace.Member{Name: "b"}}, done: make(chan struct{})}
	c.jobs.Store(spaceJobKey(c.request.Cluster), job)
	if c.failed(t.Context(), silent) {
		t.Error("it has failed while the server defragments it")
	}
	close(job.done)
	if !c.failed(t.Context(), silent) {
		t.Error("it has not failed, although it stays silent afterwards")
	}
	silent.status.Defragmenting = true
	if c.failed(t.Context(), silent) {
		t.Error("it has failed while its agent defragments it")
	}
}
