package eks

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	sdk "github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"slipway.dev/slipway/internal/drivers/amazon"
	"slipway.dev/slipway/pkg/drivers"
)

const (
	// tagPool names a node group's pool.
	tagPool = "slipway.dev/pool"
	// listingLag is how long a cluster that was asked for may be missing from answers.
	listingLag = 2 * time.Minute
)

var errGone = errors.New("it is not made again: delete the Cluster, and create a new one")

// call is one call to the engine.
type call struct {
	request drivers.Request
	state   state
	result  drivers.Result

	session aws.Config
	api     *sdk.Client
	name    *string
}

// view is a cluster as EKS shows it.
type view struct {
	cluster *types.Cluster
	groups  []group
}

type group struct{ *types.Nodegroup }

func (g group) name() string { return aws.ToString(g.NodegroupName) }

func (g group) issues() string {
	var issues []string
	if g.Health != nil {
		for _, issue := range g.Health.Issues {
			issues = append(issues, fmt.Sprintf("%s: %s", issue.Code, aws.ToString(issue.Message)))
		}
	}
	failed := g.Status == types.NodegroupStatusCreateFailed || g.Status == types.NodegroupStatusDeleteFailed
	if len(issues) == 0 && (failed || g.Status == types.NodegroupStatusDegraded) {
		return string(g.Status)
	}
	return strings.Join(issues, "; ")
}

func owns(cluster drivers.Ref, tags map[string]string) bool {
	return cluster.ID != "" && tags[amazon.TagClusterID] == cluster.ID && tags[amazon.TagNamespace] == cluster.Namespace
}

func is[T error](err error) bool {
	_, ok := errors.AsType[T](err)
	return ok
}

func notFound(err error) bool { return is[*types.ResourceNotFoundException](err) }

// find returns the cluster of a name, whoever owns it, or nil if there is none. Later requests go to that region and name.
func (c *call) find(ctx context.Context, region, name string) (_ *types.Cluster, err error) {
	if c.session, err = amazon.Session(ctx, region, c.request.Credential); err != nil {
		return nil, err
	}
	c.api, c.name = sdk.NewFromConfig(c.session), &name
	answer, err := c.api.DescribeCluster(ctx, &sdk.DescribeClusterInput{Name: c.name})
	switch {
	case notFound(err):
		return nil, c.sameAccount(ctx)
	case err != nil:
		return nil, err
	case answer.Cluster == nil:
		return nil, errors.New("the answer to eks:DescribeCluster is empty")
	case c.state.ARN != "" && c.state.ARN != aws.ToString(answer.Cluster.Arn):
		return nil, fmt.Errorf("the credential sees %s, and the cluster is %s; use one of its account", aws.ToString(answer.Cluster.Arn), c.state.ARN)
	}
	return answer.Cluster, nil
}

// sameAccount keeps a credential of another account from passing for proof that the cluster is gone.
func (c *call) sameAccount(ctx context.Context) error {
	if c.state.ARN == "" {
		return nil
	}
	known, err := arn.Parse(c.state.ARN)
	if err != nil {
		return err
	}
	caller, err := sts.NewFromConfig(c.session).GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err == nil && aws.ToString(caller.Account) != known.AccountID {
		return fmt.Errorf("the credential is of account %s, and the cluster is in account %s; use one of that", aws.ToString(caller.Account), known.AccountID)
	}
	return err
}

// own returns the cluster of an applied spec, which must be there and have its tags.
func (c *call) own(ctx context.Context, s spec) (*types.Cluster, error) {
	cluster, err := c.find(ctx, s.Region, s.Name)
	if err == nil && (cluster == nil || !owns(s.cluster, cluster.Tags)) {
		err = gone(s, cluster)
	}
	return cluster, err
}

func gone(s spec, other *types.Cluster) error {
	if other != nil {
		return fmt.Errorf("the EKS cluster %s in %s has lost the tags %s=%s and %s=%s, so it is left alone; restore them if it is the same cluster",
			s.Name, s.Region, amazon.TagNamespace, s.cluster.Namespace, amazon.TagClusterID, s.cluster.ID)
	}
	return fmt.Errorf("the EKS cluster %s in %s is gone, and %w", s.Name, s.Region, errGone)
}

func (c *call) survey(ctx context.Context, s spec) (seen view, err error) {
	if seen.cluster, err = c.own(ctx, s); err == nil {
		seen.groups, err = c.groups(ctx)
	}
	return seen, err
}

func (c *call) groups(ctx context.Context) (groups []group, err error) {
	for pages := sdk.NewListNodegroupsPaginator(c.api, &sdk.ListNodegroupsInput{ClusterName: c.name}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, name := range page.Nodegroups {
			answer, err := c.api.DescribeNodegroup(ctx, &sdk.DescribeNodegroupInput{ClusterName: c.name, NodegroupName: &name})
			switch {
			case notFound(err):
			case err != nil:
				return nil, err
			case answer.Nodegroup == nil:
				return nil, errors.New("the answer to eks:DescribeNodegroup is empty")
			default:
				groups = append(groups, group{answer.Nodegroup})
			}
		}
	}
	return groups, nil
}

// wait polls often at first, and less often the longer the work takes.
func (c *call) wait(format string, args ...any) error {
	if c.state.Since == nil {
		c.state.Since = new(time.Now())
	}
	c.result.Progress = drivers.Wait(min(max(time.Since(*c.state.Since)/4, 100*time.Millisecond), 20*time.Second), fmt.Sprintf(format, args...))
	return nil
}

// clientToken is the same for the same request until an answer to it has been stored.
func (c *call) clientToken(request string) *string {
	return new(amazon.Digest(c.request.Cluster.Namespace, c.request.Cluster.ID, strconv.Itoa(c.state.Serial), request))
}

// started records a request's outcome. EKS has one error for "busy" and for "exists": the next call finds out which it was.
func (c *call) started(ctx context.Context, what string, err error) error {
	switch {
	case is[*types.ResourceInUseException](err), is[*types.ResourcePropagationDelayException](err):
		return c.wait("EKS to be free to %s: %v", what, amazon.Explain(err))
	case err != nil:
		return err
	}
	drivers.Log(ctx).Debugf("Asked EKS to %s", what)
	c.state.Serial++
	c.state.Since = nil
	return c.wait("EKS to %s", what)
}

// final marks the refusal of a request that would be refused again.
func final(err error) error {
	switch {
	case is[*types.InvalidParameterException](err), is[*types.UnsupportedAvailabilityZoneException](err):
		return drivers.InvalidConfig(amazon.Explain(err))
	case is[*types.InvalidStateException](err):
		return amazon.Invalid("%w; see the cluster's upgrade insights in EKS, and then retry, or use the command upgrade --force", amazon.Explain(err))
	}
	return err
}
