package ec2_test

import (
	"testing"

	"slipway.dev/slipway/test/support/awsfake"
)

func TestACopiedIDTerminatesNothing(t *testing.T) {
	s := newSite(t)
	m := s.machine("a", "")
	instance, err := s.provide(m)
	s.must(err)
	m.ProviderID = instance.ProviderID
	otherTenant, otherName := m, m
	otherTenant.Namespace = "other"
	otherName.Name = "b"
	s.must(s.remove(otherTenant))
	// Within a namespace, the cause may be an edited tag, so the deletion is not done.
	if s.remove(otherName) == nil {
		t.Error("a machine was deleted although its provider ID names a running instance")
	}
	s.wantStates("running")
}

func TestADeletionThatEC2RefusesIsNotDone(t *testing.T) {
	s := newSite(t)
	m := s.machine("a", "")
	_, err := s.provide(m)
	s.must(err)
	for _, action := range []string{"DescribeInstances", "TerminateInstances"} {
		s.cloud.Refuse(action, awsfake.Fault{Status: 403, Code: "UnauthorizedOperation"})
		if _, err := s.Delete(s.ctx, m); err == nil {
			t.Errorf("the refusal of %s was ignored", action)
		}
	}
	// One part of EC2 may not know an instance yet that another lists.
	s.cloud.Refuse("TerminateInstances", awsfake.Fault{Status: 400, Code: "InvalidInstanceID.NotFound"})
	if progress, err := s.Delete(s.ctx, m); err != nil || progress.Done() {
		t.Errorf("%v, %v", progress, err)
	}
	s.wantStates("running")
	s.must(s.remove(m))
	s.wantStates("terminated")
}
