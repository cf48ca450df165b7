package awsfake

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
)

// Group is a managed node group.
type Group struct {
	Name          string            `json:"nodegroupName"`
	ARN           string            `json:"nodegroupArn"`
	Status        string            `json:"status"`
	Version       string            `json:"version"`
	NodeRole      string            `json:"nodeRole"`
	InstanceTypes []string          `json:"instanceTypes"`
	Capacity      string            `json:"capacityType"`
	AMIType       string            `json:"amiType,omitempty"`
	DiskSize      int               `json:"diskSize,omitempty"`
	Template      json.RawMessage   `json:"launchTemplate,omitempty"`
	Subnets       []string          `json:"subnets"`
	Scaling       Scaling           `json:"scalingConfig"`
	Labels        map[string]string `json:"labels"`
	Taints        []Taint           `json:"taints"`
	Tags          map[string]string `json:"tags"`
	Health        health            `json:"health"`

	// Settles, if set, is the status that the group has once its creation finishes.
	Settles string `json:"-"`

	hidden, busy bool
}

// Scaling is a node group's size.
type Scaling struct {
	Min     int `json:"minSize"`
	Desired int `json:"desiredSize"`
	Max     int `json:"maxSize"`
}

func (s Scaling) valid() bool { return s.Max >= 1 && s.Min <= s.Desired && s.Desired <= s.Max }

// Taint is a node group's taint.
type Taint struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect"`
}

// AddGroup adds a node group as if someone else had created it.
func (c *Cluster) AddGroup(g *Group) {
	g.ARN, g.Status, g.Version = c.ARN+"/"+g.Name, cmp.Or(g.Status, "ACTIVE"), cmp.Or(g.Version, c.Version)
	g.Labels, g.Tags, c.Groups[g.Name] = made(g.Labels), made(g.Tags), g
}

func (s *Server) createGroup(c eksCall) (func() string, *Fault) {
	g := new(read[Group](c))
	switch {
	case c.cluster.Groups[g.Name] != nil:
		return nil, inUse("a node group has that name")
	case c.cluster.Status != "ACTIVE":
		return nil, refuse(http.StatusBadRequest, "InvalidRequestException", "the cluster is not active")
	case !g.Scaling.valid(), len(g.Subnets) == 0, g.Version != "" && g.Version != c.cluster.Version:
		return nil, badParameter("the size, the subnets or the version are not valid")
	}
	g.Status, g.hidden = "CREATING", true
	c.cluster.AddGroup(g)
	s.after(lag, func() { g.hidden = false })
	failure := s.failure(c.action)
	s.after(delay, func() {
		if g.Status = cmp.Or(g.Settles, "ACTIVE"); failure != "" {
			g.Status, g.Health = "CREATE_FAILED", ailing(failure)
		}
	})
	return fixed(asJSON("nodegroup", g)), nil
}

func (s *Server) deleteGroup(c eksCall) (func() string, *Fault) {
	if g := c.group; g.busy || g.Status == "CREATING" {
		return nil, inUse("the node group is busy")
	} else if g.Status != "DELETING" {
		g.Status = "DELETING"
		failure := s.failure(c.action)
		s.after(delay, func() {
			if g.Status, g.Health = "DELETE_FAILED", ailing(failure); failure == "" {
				delete(c.cluster.Groups, g.Name)
			}
		})
	}
	return fixed(asJSON("nodegroup", c.group)), nil
}

func (s *Server) upgradeGroup(c eksCall) (func() string, *Fault) {
	version := read[Group](c).Version
	if version != c.cluster.Version {
		return nil, badParameter("%s is not the cluster's version", version)
	}
	return s.begin(c, func() { c.group.Version = version })
}

func (s *Server) configureGroup(c eksCall) (func() string, *Fault) {
	g := c.group
	given := struct {
		ScalingConfig Scaling
		Labels        struct {
			AddOrUpdateLabels map[string]string
			RemoveLabels      []string
		}
		Taints struct{ AddOrUpdateTaints, RemoveTaints []Taint }
	}{ScalingConfig: g.Scaling}
	if err := json.Unmarshal([]byte(c.body), &given); err != nil || !given.ScalingConfig.valid() {
		return nil, badParameter("the size is not valid")
	}
	return s.begin(c, func() {
		g.Scaling = given.ScalingConfig
		maps.Copy(g.Labels, given.Labels.AddOrUpdateLabels)
		maps.DeleteFunc(g.Labels, func(key, _ string) bool { return slices.Contains(given.Labels.RemoveLabels, key) })
		for _, named := range slices.Concat(given.Taints.AddOrUpdateTaints, given.Taints.RemoveTaints) {
			g.Taints = slices.DeleteFunc(g.Taints, func(t Taint) bool { return t.Key == named.Key && t.Effect == named.Effect })
		}
		g.Taints = append(g.Taints, given.Taints.AddOrUpdateTaints...)
	})
}
