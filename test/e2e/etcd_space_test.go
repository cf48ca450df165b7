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

	"slipway.dev/slipway/internal/nodeplan"
	"slipway.dev/slipway/internal/testing/await"
	"slipway.dev/slipway/internal/testing/prereq"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const smallQuota = `controlPlane: {replicas: 3, machine: {driver: sandbox}}
components: {etcd: {args: {quota-backend-bytes: "33554432"}}}
pools: [{name: w, machine: {driver: sandbox}}]`

// fillEtcd writes ConfigMaps until etcd refuses one for lack of space.
func (s *site) fillEtcd() {
	s.t.Helper()
	maps := s.kube().CoreV1().ConfigMaps("default")
	filler := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "filler-", Labels: map[string]string{"filler": "true"}},
		Data:       map[string]string{"x": strings.Repeat("x", 500<<10)},
	}
	await.NilWithin(s.t, patience, func() error {
		for {
			_, err := maps.Create(s.t.Context(), filler, metav1.CreateOptions{})
			if err != nil && strings.Contains(err.Error(), "database space exceeded") {
				return nil
			} else if err != nil {
				return err
			}
		}
	})
}

// awaitFullEtcd returns the wait of a cluster whose etcd Slipway has defragmented in vain.
func (s *site) awaitFullEtcd() (wait v1.Wait) {
	s.t.Helper()
	s.awaitCluster("in need of a higher quota", func(status v1.ClusterStatus) bool {
		i := slices.IndexFunc(status.Waits, func(w v1.Wait) bool { return w.Reason == "EtcdNoSpace" && w.NeedsAttention && w.Command != "" })
		if i >= 0 {
			wait = status.Waits[i]
		}
		return i >= 0
	})
	return wait
}

// raiseQuotaAsAdvised fills etcd, takes an API server down under the alarm, and runs the command that the wait gives.
func (s *site) raiseQuotaAsAdvised() {
	s.t.Helper()
	s.fillEtcd()
	wait := s.awaitFullEtcd()
	s.t.Log(s.slipway("why", "dev"))
	member := s.machines(controlPlaneGroup)[2]
	await.Nil(s.t, func() error {
		pid := s.processes()[member.Name+"/"+nodeplan.APIServer]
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
		s.awaitFullEtcd()
		s.kubectl("delete", "configmaps", "--selector=filler", "--wait=false")
		s.awaitWrite(500 << 10)
		s.awaitReady()
	})
	if now := names(s.machines("")); !slices.Equal(now, before) {
		t.Errorf("the Machines were %v and are %v", before, now)
	}
	s.slipway("check", "dev")
}
