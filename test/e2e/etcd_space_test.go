package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/prereq"
)

const smallQuota = `controlPlane: {replicas: 3, machine: {driver: sandbox}}
components: {etcd: {args: {quota-backend-bytes: "16777216"}}}
pools: [{name: w, machine: {driver: sandbox}}]`

// fillEtcd writes ConfigMaps until Slipway has defragmented etcd without freeing enough space, and returns the wait that says so.
func (s *site) fillEtcd() (wait v1.Wait) {
	s.t.Helper()
	maps := s.kube().CoreV1().ConfigMaps("default")
	// Larger objects leave so many free pages that each defragmentation clears the alarm.
	filler := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "filler-", Labels: map[string]string{"filler": "true"}},
		Data:       map[string]string{"x": strings.Repeat("x", 60<<10)},
	}
	slowly(s.t, func() (refusal error) {
		for refusal == nil {
			_, refusal = maps.Create(s.t.Context(), filler, metav1.CreateOptions{})
		}
		waits := s.status().Waits
		i := slices.IndexFunc(waits, func(w v1.Wait) bool { return w.Reason == "EtcdNoSpace" && w.NeedsAttention && w.Command != "" })
		if i < 0 {
			return fmt.Errorf("the waits are %+v after: %w", waits, refusal)
		}
		wait = waits[i]
		return nil
	})
	return wait
}

// raiseQuotaAsAdvised fills etcd, takes an API server down under the alarm, and runs the command that the wait gives.
func (s *site) raiseQuotaAsAdvised() {
	s.t.Helper()
	wait := s.fillEtcd()
	s.t.Log(s.slipway("why", "dev"))
	member := s.machines(controlPlaneGroup)[2]
	await.Nil(s.t, func() error {
		pid := s.processes()[member.Name+"/"+nodeconfig.APIServer]
		if pid == 0 {
			return errors.New("its API server is not healthy")
		}
		s.on(member, fmt.Sprint("kill -KILL ", pid))
		return nil
	})
	words, err := shellquote.Split(wait.Command)
	s.must(err)
	s.kubectl(append(words[1:], "--kubeconfig", s.plane.Home.Kubeconfig())...)
	s.awaitReady()
	s.awaitWrite(500 << 10)
}

func TestAFullEtcdTakesWritesAgainAfterAHigherQuotaOrADeletion(t *testing.T) {
	prereq.All(t)
	s := newSite(t)
	s.up(smallQuota)
	before := names(s.machines(""))
	s.step("the quota is raised", s.raiseQuotaAsAdvised)
	s.step("objects are deleted", func() {
		s.fillEtcd()
		s.kubectl("delete", "--raw", "/api/v1/namespaces/default/configmaps?labelSelector=filler")
		s.awaitWrite(500 << 10)
		s.awaitReady()
	})
	if now := names(s.machines("")); !slices.Equal(now, before) {
		t.Errorf("the Machines were %v and are %v", before, now)
	}
	s.slipway("check", "dev")
}
