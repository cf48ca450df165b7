package history

import (
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/security/pki"
)

// safety checks the safety invariants for each of the server's calls to a machine.
type safety struct {
	harms []error
	// surveyIsStale is true from a member's fault until the provisioner's next reconcile begins. The engine cannot know about a fault that
	// happened after it last queried the members.
	surveyIsStale    bool
	restoreRequested bool

	// authorities maps the path of each CA bundle to the public keys that nodes have received in it.
	authorities      map[string]sets.Set[string]
	allowedPerBundle int
	checkedBundles   sets.Set[string]
}

func newSafety(c *simulation.Cluster, rotating bool) safety {
	s := safety{authorities: map[string]sets.Set[string]{}, allowedPerBundle: 1, checkedBundles: sets.New[string]()}
	if rotating {
		s.allowedPerBundle = 2
	}
	for _, m := range c.Machines {
		for _, file := range m.NodeConfig.Files {
			if strings.HasSuffix(file.Path, "ca.crt") {
				s.authorities[file.Path] = sets.New[string]()
			}
		}
	}
	for _, m := range c.Machines {
		s.checkAuthorities(m.NodeConfig)
	}
	if len(s.authorities) == 0 {
		s.harm("no node has a CA bundle to check")
	}
	return s
}

func (s *safety) harm(what string) { s.harms = append(s.harms, errors.New(what)) }

func (s *safety) checkAuthorities(plan *agentapi.NodeConfig) {
	for _, file := range plan.Files {
		keys, isBundle := s.authorities[file.Path]
		if !isBundle || s.checkedBundles.Has(file.Path+string(file.Content)) {
			continue
		}
		s.checkedBundles.Insert(file.Path + string(file.Content))
		for block, rest := pem.Decode(file.Content); block != nil; block, rest = pem.Decode(rest) {
			certificate, err := pki.Parse(pem.EncodeToMemory(block))
			if err != nil {
				s.harm(fmt.Sprintf("%s: %v", file.Path, err))
				return
			}
			keys.Insert(string(certificate.RawSubjectPublicKeyInfo))
		}
		if keys.Len() > s.allowedPerBundle {
			s.harm(fmt.Sprintf("nodes have been given %d different CAs in %s", keys.Len(), file.Path))
		}
	}
}

// call is one of the server's calls that changes a machine.
type call struct {
	machine, what string
	// restores marks a step of a restore, which stops and replaces etcd.
	restores bool
	// destroys marks the deletion of the instance.
	destroys bool
	// crashesEtcd marks a node config with the operator's bad flag for etcd.
	crashesEtcd bool
}

// etcdState is what safety compares before and after a call.
type etcdState struct {
	quorum    bool
	voters    int
	foundings uint64
	harms     int
	// holdsData is true if the call's machine has a voting member's data.
	holdsData bool
}

func observeEtcd(c *simulation.Cluster, machine string) etcdState {
	m := c.Machine(machine)
	return etcdState{quorum: c.Quorum(), voters: voters(c), foundings: c.Etcd.Foundings, harms: c.Etcd.Harms, holdsData: m != nil && holdsVotersData(c, m)}
}

func (s *safety) judge(c call, before, after etcdState) {
	// With fewer than three voting members, trying a bad flag on one of them always loses the quorum.
	unavoidable := s.surveyIsStale || c.crashesEtcd && before.voters < 3
	var harm string
	switch {
	case c.restores && !s.restoreRequested:
		harm = "nobody had asked for a restore"
	case c.restores:
	case after.foundings != before.foundings:
		harm = "etcd was founded again"
	case c.destroys && s.restoreRequested:
		// A restore may delete machines whose data it is about to replace.
	case c.destroys && before.holdsData:
		harm = "it had the data of one of etcd's voters"
	case unavoidable:
	case before.quorum && !after.quorum:
		harm = "etcd lost its quorum"
	case after.harms != before.harms:
		harm = "etcd lost its leader"
	}
	if harm != "" {
		s.harm(fmt.Sprintf("%s: %s: %s", c.machine, c.what, harm))
	}
}
