package eks

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"slipway.dev/slipway/internal/drivers/amazon"
	"slipway.dev/slipway/pkg/drivers"
)

// remove uses the region and name that the cluster was created with, even if the spec has changed.
func (c *call) remove(ctx context.Context) error {
	ref := c.request.Cluster
	var place struct{ Region, Name string }
	_ = json.Unmarshal(c.request.Config.DriverConfig, &place)
	if c.state.Region != "" {
		place.Region, place.Name = c.state.Region, c.state.Name
	}
	// The place is stored before anything is made, so without it only lost state can hide a cluster.
	unrecorded := c.state.Region == "" && !c.request.Initialized
	place.Name = cmp.Or(place.Name, ref.Name)
	if unrecorded && !nameForm.MatchString(place.Name) {
		return nil
	}
	cluster, err := c.find(ctx, place.Region, place.Name)
	switch {
	case unrecorded && errors.Is(err, drivers.ErrInvalidConfig):
		return nil
	case err != nil:
		return err
	case cluster == nil && c.mayAppear():
		return c.wait("EKS to show the cluster that it was just asked for, if it made one")
	case cluster == nil:
		return nil
	case !owns(ref, cluster.Tags):
		if c.state.ARN != "" {
			c.result.Warnings = []string{fmt.Sprintf("the EKS cluster %s lacks this Cluster's tags, and is not deleted", place.Name)}
		}
		return nil
	}
	c.state.Region, c.state.Name, c.state.ARN, c.state.Asked = place.Region, place.Name, aws.ToString(cluster.Arn), nil
	if status := cluster.Status; status != types.ClusterStatusActive && status != types.ClusterStatusFailed {
		return c.wait("EKS to finish with the control plane, which is %s", status)
	}
	groups, err := c.groups(ctx)
	if err != nil {
		return err
	}
	if err := c.deletable(ctx, cluster, groups); err != nil {
		return err
	}
	if len(groups) > 0 {
		return c.removeGroups(ctx, groups)
	}
	if _, err = c.api.DeleteCluster(ctx, &sdk.DeleteClusterInput{Name: c.name}); notFound(err) {
		err = nil
	}
	return c.started(ctx, "delete the control plane", err)
}

// deletable is checked before any node group is deleted, so that a cluster which cannot be deleted stays whole.
func (c *call) deletable(ctx context.Context, cluster *types.Cluster, groups []group) error {
	if aws.ToBool(cluster.DeletionProtection) {
		return errors.New("the cluster has deletion protection in EKS; switch it off there")
	}
	var others []string
	for _, g := range groups {
		if !owns(c.request.Cluster, g.Tags) && g.Status != types.NodegroupStatusDeleting {
			others = append(others, "node group "+g.name())
		}
	}
	for pages := sdk.NewListFargateProfilesPaginator(c.api, &sdk.ListFargateProfilesInput{ClusterName: c.name}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		for _, name := range page.FargateProfileNames {
			others = append(others, "Fargate profile "+name)
		}
	}
	if len(others) > 0 {
		return fmt.Errorf("the cluster has what Slipway did not make (%s), so nothing is deleted; delete that in EKS first", strings.Join(others, ", "))
	}
	return nil
}

// removeGroups has them all deleted at once.
func (c *call) removeGroups(ctx context.Context, groups []group) error {
	var names []string
	var failures error
	for _, g := range groups {
		names = append(names, g.name())
		if g.Status == types.NodegroupStatusDeleting {
			continue
		}
		step := deletion("", g)
		if _, err := step.start(ctx, c); err != nil && !is[*types.ResourceInUseException](err) {
			return amazon.Explain(err)
		}
		if step.failed != "" {
			failures = errors.Join(failures, errors.New(step.failed))
		}
	}
	if failures != nil {
		return failures
	}
	slices.Sort(names)
	return c.wait("EKS to delete the node groups %s", strings.Join(names, ", "))
}
