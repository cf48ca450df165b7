package why

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/agent/agentapi"
	"slipway.dev/slipway/internal/conditions"
	"slipway.dev/slipway/internal/controllers/fleet"
	"slipway.dev/slipway/internal/nodeplan"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// The states of a machine, from the least to the most likely to be the root.
const (
	well = iota
	notYet
	stuck
	// held is a machine that only a person can release.
	held
	unreachable
	crashing
	broken
)

const restoreAdvice = "; if most of the etcd machines are lost, `slipway snapshot restore`"

// suspect is what has been found out about one machine.
type suspect struct {
	machine *v1.Machine
	rank    int
	cause   Cause
	process string
}

func core(m *v1.Machine) bool {
	return m.Spec.HasRole(v1.RoleEtcd) || m.Spec.HasRole(v1.RoleControlPlane)
}

// order puts the worse first, and of two that are alike the one that more depends on.
func order(a, b suspect) int {
	return cmp.Or(cmp.Compare(b.rank, a.rank), strings.Compare(fmt.Sprint(core(b.machine)), fmt.Sprint(core(a.machine))))
}

// examine returns the machine that is worst off, or the zero suspect.
func examine(ctx context.Context, parts Parts, agents Agents) suspect {
	var heldMachines []string
	for _, pool := range parts.Pools {
		heldMachines = append(heldMachines, pool.Status.HeldMachines...)
	}
	for _, plane := range parts.ControlPlanes {
		heldMachines = append(heldMachines, plane.Status.HeldMachines...)
	}
	var suspects []suspect
	for i := range parts.Machines {
		if s := judge(parts.Cluster, &parts.Machines[i], slices.Contains(heldMachines, parts.Machines[i].Name)); s.rank > well {
			suspects = append(suspects, s)
		}
	}
	slices.SortStableFunc(suspects, order)
	var asking sync.WaitGroup
	for i, s := range suspects[:min(len(suspects), askedMachines)] {
		if s.rank < broken && s.rank != held && s.machine.Spec.ProviderID != "" {
			asking.Go(func() { suspects[i].ask(ctx, agents, parts.Cluster) })
		}
	}
	if asking.Wait(); len(suspects) == 0 {
		return suspect{}
	}
	return slices.MinFunc(suspects, order)
}

// judge goes by status alone.
func judge(cluster *v1.Cluster, m *v1.Machine, heldByGroup bool) suspect {
	ready, member := conditions.Get(m.Status.Conditions, v1.ConditionReady), fleet.MemberStatus(cluster, m.Name)
	s := suspect{machine: m, cause: Cause{What: "machine " + m.Name + ": " + ready.Message, Since: &ready.LastTransitionTime, NextRetry: member.NextRetry}}
	drainable, terminable := conditions.Get(m.Status.Conditions, v1.ConditionDrainable), conditions.Get(m.Status.Conditions, v1.ConditionTerminable)
	heldInDeletion := drainable.Reason == v1.ReasonLocalVolumes || terminable.Reason == v1.ReasonLocalVolumes
	switch retry := "remove the cause and run `slipway retry " + cluster.Name + "`"; {
	case (heldByGroup || heldInDeletion) && fleet.HoldsData(m):
		s.rank, s.cause.What, s.cause.Advice = held, fleet.DescribeClaims(m), fleet.VolumeRemedy(m)
	case heldInDeletion:
		s.rank, s.cause.What = held, ready.Message
		s.cause.Advice = "see that Slipway can list the cluster's PersistentVolumes, or run " + fleet.DiscardCommand(m)
	case ready.Reason == v1.ConditionInstanceStopped:
		s.rank, s.cause.What = held, "the instance of machine "+m.Name+" is stopped, and remediation leaves it alone"
		s.cause.Advice = fmt.Sprintf("start the instance, or delete it with `slipway delete machine %s -n %s`", m.Name, m.Namespace)
		if core(m) && !conditions.True(cluster.Status.Conditions, v1.ConditionReady) {
			s.cause.Advice += restoreAdvice
		}
	case drainable.Reason == v1.ReasonDeletionProtection:
		// Its replacement is the likelier cause.
		s.rank, s.cause.Advice = notYet, "nothing, if its replacement is on its way; otherwise correct the pool, or set deletionProtection to false"
	case m.Status.FailureReason == v1.ReasonInvalidConfiguration:
		s.rank, s.cause.Advice = broken, "correct the machine's config in the spec"
	case m.Status.FailureReason != "":
		s.rank, s.cause.Advice = broken, "`slipway delete machine "+m.Name+"` has it replaced"
	case ready.Reason == v1.ReasonError && m.Status.NodeRef == nil:
		s.rank, s.cause.Advice = broken, retry
	case m.DeletionTimestamp != nil:
		s.rank, s.cause.Advice = stuck, "clear what it waits for; a drain also ends with the pool's drain.timeout"
	case member.NextRetry != nil:
		s.rank, s.cause.What, s.cause.Advice = stuck, "machine "+m.Name+": "+member.Message, retry
	case member.Restarting:
	case member.Joined && !member.Healthy:
		s.rank, s.cause.What = notYet, "machine "+m.Name+": "+cmp.Or(member.Message, ready.Message, "it is not healthy")
	case ready.Status != metav1.ConditionTrue:
		s.rank = notYet
	}
	if s.cause.Advice == "" {
		s.cause.Advice = "if it lasts, `slipway logs " + m.Name + " kubelet` may say more"
	}
	return s
}

// needs has the processes that others depend on first.
var needs = []string{nodeplan.Etcd, nodeplan.APIServer, "containerd", nodeplan.Kubelet}

func (s *suspect) ask(ctx context.Context, agents Agents, cluster *v1.Cluster) {
	agent, err := agents(s.machine)
	if err != nil {
		if s.rank == notYet {
			s.cause.Advice = "its processes cannot be asked from here: " + err.Error()
		}
		return
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	name := s.machine.Name
	status, err := agent.Status(ctx)
	if err != nil && s.machine.Status.NodeRef != nil && s.machine.DeletionTimestamp == nil {
		s.rank, s.cause.What = unreachable, fmt.Sprintf("machine %s does not answer: %v", name, err)
		if s.cause.Advice = "start the machine, or `slipway delete machine " + name + "` to have it replaced"; core(s.machine) && !conditions.True(cluster.Status.Conditions, v1.ConditionReady) {
			s.cause.Advice += restoreAdvice
		}
	}
	down := slices.DeleteFunc(status.Processes, func(p agentapi.ProcessStatus) bool {
		return p.Healthy || p.Problem == "" || p.Crashes == 0 && s.machine.Status.NodeRef == nil
	})
	if status.Error != "" {
		s.rank, s.cause.What = crashing, fmt.Sprintf("machine %s: %s", name, status.Error)
	}
	if len(down) == 0 || status.Error != "" {
		return
	}
	// One that ends is a cause, and one that runs and is unwell may be only an effect.
	first := slices.MinFunc(down, func(a, b agentapi.ProcessStatus) int {
		return cmp.Or(cmp.Compare(min(b.Crashes, 1), min(a.Crashes, 1)), cmp.Compare(uint(slices.Index(needs, a.Name)), uint(slices.Index(needs, b.Name))))
	})
	if s.rank = max(s.rank, stuck); first.Crashes > 0 {
		s.rank = crashing
	}
	log, _ := agent.Logs(ctx, first.Name, logLines)
	s.process, s.cause.Process = first.Problem, &v1.FailedProcess{Machine: name, Name: first.Name, Log: log}
	s.cause.What = fmt.Sprintf("%s on machine %s is down: %s", first.Name, name, first.Problem)
	s.cause.Advice = fmt.Sprintf("read `slipway logs %s %s`; correct the spec or the host, or delete the machine to have it replaced", name, first.Name)
}

func (s suspect) chain(parts Parts) (links []Link) {
	m := s.machine
	state := func(list []metav1.Condition, kind string) string {
		c := conditions.Get(list, kind)
		return describe(c.Reason, c.Message)
	}
	for _, plane := range parts.ControlPlanes {
		if metav1.IsControlledBy(m, &plane) {
			links = append(links, Link{"controlplane/" + plane.Name, state(plane.Status.Conditions, v1.ConditionReady)})
		}
	}
	for _, pool := range parts.Pools {
		if fleet.ControllerName(m, "MachineSet") == pool.Name+"-"+m.Labels[fleet.LabelTemplateHash] {
			links = append(links, Link{"pool/" + pool.Name, state(pool.Status.Conditions, v1.ConditionReady)})
		}
	}
	links = append(links, Link{"machine/" + m.Name, describe(string(m.Status.Phase), conditions.Get(m.Status.Conditions, v1.ConditionReady).Message)})
	if m.Status.NodeRef != nil {
		links = append(links, Link{"node/" + m.Name, state(m.Status.Conditions, v1.ConditionNodeReady)})
	}
	if s.cause.Process != nil {
		links = append(links, Link{"process/" + s.cause.Process.Name, s.process})
	}
	return links
}
