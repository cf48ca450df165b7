package eks_test

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"k8s.io/client-go/tools/clientcmd"

	"slipway.dev/slipway/internal/drivers/amazon/eks"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/drivers/conformance"
	"slipway.dev/slipway/test/support/awsfake"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	run := func(t *testing.T, endpoint, upgraded string) {
		changed := configuration(t, upgraded, base, "{name: web, replicas: 3, labels: {tier: web}, config: {"+nodeRole+"}}",
			"{name: new, replicas: 1, config: {spot: true, "+nodeRole+"}}")
		err := conformance.EngineSuite{
			New: eks.New, Credential: awsfake.Credential(), InvalidConfig: []byte(`{"region": "eu-west-1"}`),
			Config: configuration(t, "v1.33.4", base, web, "{name: old, replicas: 1, config: {"+nodeRole+"}}"), Changed: &changed,
		}.Check(awsfake.Context(t, endpoint), nil)
		if err != nil {
			t.Fatal(err)
		}
	}
	// moto has no upgrades.
	t.Run("moto", func(t *testing.T) { run(t, awsfake.Moto(t), "v1.33.4") })
	t.Run("stand-in", func(t *testing.T) { run(t, awsfake.Start(t).URL, "v1.34.3") })
}

func TestUpgradeGoesAMinorAtATimeAsPlannedThroughCrashes(t *testing.T) {
	s := newSite(t)
	s.crashing = true
	pools := []string{"{name: a, replicas: 1, config: {" + nodeRole + "}}", "{name: b, replicas: 0, config: {" + nodeRole + "}}", web}
	s.want("creation", s.changes(func() { s.apply("v1.32.3", base, pools...) }), "CreateCluster CreateNodegroup CreateNodegroup CreateNodegroup")
	s.request.Config.Version = "v1.34.3"
	var planned []string
	s.want("plan", s.changes(func() {
		actions, err := eks.New().(drivers.Planner).Plan(s.ctx, s.request)
		s.must(err)
		for _, a := range actions {
			planned = append(planned, fmt.Sprint(a.Target, a.Reason[len(a.Reason)-5:], " ", a.Disruptive))
		}
	}), "")
	minor := "cluster/shop 1.XX true, pool/a 1.XX true, pool/b 1.XX true, pool/web 1.XX true"
	s.want("plan", strings.Join(planned, ", "), strings.ReplaceAll(minor, "XX", "33")+", "+strings.ReplaceAll(minor, "XX", "34"))

	s.request.Hold = "the maintenance window"
	s.want("outside the window", s.changes(func() { s.must(s.step(drivers.Engine.Update)) })+s.last.Progress.WaitingFor, "the maintenance window")
	s.request.Hold = ""
	hop := "UpdateClusterVersion" + strings.Repeat(" UpdateNodegroupVersion", 3)
	s.want("upgrade", s.changes(func() { s.apply("v1.34.3", base, pools...) }), hop+" "+hop)
	s.want("version", s.cloud.Cluster("shop").Version+" "+s.groups()[2].Version, "1.34 1.34")
	s.wantError(s.try("v1.33.4", base, pools...), true, "runs 1.34 and is not taken back to 1.33; set it to v1.34.0")
	s.want("removal", s.changes(func() { s.must(s.finish(drivers.Engine.Remove)) }), strings.Repeat("DeleteNodegroup ", 3)+"DeleteCluster")
}

func TestPoolsChangeInPlaceOrAreReplacedNewFirst(t *testing.T) {
	s := newSite(t)
	s.apply("v1.34.3", base, "{name: web, replicas: 2, labels: {a: '1', b: '1'}, "+
		"taints: [{key: x, effect: NoSchedule}, {key: z, value: '1', effect: NoExecute}], config: {"+nodeRole+"}}")
	autoscaled := "{name: web, replicas: 1, autoscale: {min: 1, max: 9}, labels: {a: '2'}, taints: [{key: z, value: '2', effect: NoExecute}], config: {" + nodeRole
	s.want("in place", s.changes(func() { s.apply("v1.34.3", base, autoscaled+"}}") }), "UpdateNodegroupConfig UpdateNodegroupConfig UpdateNodegroupConfig")
	g := s.groups()[0]
	s.want("node group", fmt.Sprint(g.Scaling, g.Labels, g.Taints), "{1 2 9} map[a:2 slipway.dev/pool:web] [{z 2 NO_EXECUTE}]")

	g.Scaling.Desired = 7
	s.want("after the autoscaler", s.changes(func() { s.must(s.finish(drivers.Engine.Maintain)) }), "")
	s.want("replacement", s.changes(func() { s.apply("v1.34.3", base, autoscaled+", spot: true, instanceTypes: [m7i.large]}}") }),
		"CreateNodegroup DeleteNodegroup")
	g = s.groups()[0]
	s.want("new node group", fmt.Sprint(len(s.groups()), g.Scaling, g.Capacity, g.InstanceTypes), "1 {1 7 9}SPOT[m7i.large]")
	s.want("a field left out", s.changes(func() { s.apply("v1.34.3", base, autoscaled+", spot: true}}") }), "")

	g.Labels["a"] = "edited"
	s.want("drift", s.changes(func() { s.must(s.finish(drivers.Engine.Maintain)) })+" "+g.Labels["a"], "UpdateNodegroupConfig 2")
	s.want("no pools", s.changes(func() { s.apply("v1.34.3", base) }), "DeleteNodegroup")
}

func TestSettingsGoOneKindAtATimeAndBackAgain(t *testing.T) {
	s := newSite(t)
	first := base + ", logging: [], publicAccess: true, securityGroups: [sg-1], tags: {team: a, cost: 12}"
	s.apply("v1.34.3", first)
	cluster := s.cloud.Cluster("shop")
	cluster.Tags["theirs"] = "kept"
	for range 2 {
		s.want("change", s.changes(func() {
			s.apply("v1.34.3", base+", logging: [audit], publicAccess: false, securityGroups: [sg-2], tags: {team: b}")
		}),
			"TagResource UntagResource UpdateClusterConfig UpdateClusterConfig UpdateClusterConfig")
		s.want("cluster", fmt.Sprint(*cluster.VPC.Public, cluster.VPC.Groups, cluster.Tags["team"], cluster.Tags["cost"], cluster.Tags["theirs"]),
			"false [sg-2]bkept")
		s.apply("v1.34.3", first)
	}
	s.wantError(s.try("v1.34.3", strings.Replace(base, "role/eks", "role/other", 1)), true, "config.roleARN")
	s.wantError(s.try("v1.34.3", base+", tags: {slipway.dev/cluster-id: x}"), true, "config.tags")
	s.wantError(s.try("v1.34.3", base+", name: other"), true, "neither name nor region can change")
	s.must(s.finish(drivers.Engine.Remove))
	if s.cloud.Cluster("shop") != nil {
		t.Error("Remove went by the spec, and not by where the cluster is")
	}
}

func TestWhatFailsLaterIsReportedAndTriedAgainOnlyWhenAsked(t *testing.T) {
	s := newSite(t)
	s.crashing = true
	s.cloud.FailNext("CreateCluster", "IamRoleNotFound")
	s.wantError(s.try("v1.33.4", base, web), true, "IamRoleNotFound")
	s.apply("v1.33.4", base, web)
	applied, old := s.request.Config, s.groups()[0]

	bigger := "{name: web, replicas: 2, config: {diskSize: 100, " + nodeRole + "}}"
	s.cloud.FailNext("CreateNodegroup", "NodeCreationFailure")
	s.wantError(s.try("v1.33.4", base, bigger), true, "NodeCreationFailure")
	s.request.Config, s.request.Fallback = applied, true
	s.want("meanwhile", s.changes(func() { s.must(errors.Join(s.finish(drivers.Engine.Update), s.finish(drivers.Engine.Maintain))) })+old.Status, "ACTIVE")
	if seen, err := eks.New().Observe(s.ctx, s.request); err != nil || !strings.Contains(seen.Problem, "NodeCreationFailure") ||
		seen.Version != "v1.33" || s.last.Access == nil {
		t.Errorf("observed %+v, %v", seen, err)
	}
	s.request.Fallback = false
	s.apply("v1.33.4", base, bigger)
	s.want("node groups", fmt.Sprint(len(s.groups()), s.groups()[0].DiskSize), "1 100")

	s.cloud.FailNext("UpdateNodegroupVersion", "PodEvictionFailure")
	s.wantError(s.try("v1.34.3", base, bigger), true, "PodEvictionFailure")
	s.want("retry", s.changes(func() { s.apply("v1.34.3", base, bigger) }), "UpdateNodegroupVersion")

	s.cloud.FailNext("DeleteNodegroup", "Ec2SecurityGroupDeletionFailure")
	s.crashing = false
	s.wantError(s.finish(drivers.Engine.Remove), false, "Ec2SecurityGroupDeletionFailure")
	s.must(s.finish(drivers.Engine.Remove))
}

func TestAnotherClusterOfTheNameIsAdoptedOnlyWhenToldAndAsItIs(t *testing.T) {
	s := newSite(t)
	cluster := &awsfake.Cluster{Name: "shop", Version: "1.33", RoleARN: role, VPC: awsfake.VPC{Subnets: []string{"subnet-a", "subnet-b"}}}
	s.cloud.AddCluster(cluster)
	for _, name := range []string{"gpu", "web"} {
		cluster.AddGroup(&awsfake.Group{Name: name, NodeRole: role, Scaling: awsfake.Scaling{Min: 2, Desired: 2, Max: 2}})
	}
	const adopt = "region: eu-west-1, adopt: true"
	s.want("refusals", s.changes(func() {
		s.wantError(s.try("v1.33.4", base, web), true, "this Cluster did not make")
		s.must(s.finish(drivers.Engine.Remove))
		s.wantError(s.try("v1.34.3", adopt), true, "would upgrade the control plane to 1.34")
		s.wantError(s.try("v1.33.4", adopt, strings.Replace(web, "2", "1", 1)), true, "would scale node group web from 2 to 1")
		s.wantError(s.try("v1.33.4", adopt, "{name: web, replicas: 2, config: {spot: true, "+nodeRole+"}}"), true, "must describe the node group web")
		s.must(s.finish(drivers.Engine.Remove))
		s.wantError(s.try("v1.33.4", adopt+", name: absent"), true, "there is no EKS cluster absent")
	}), "")
	s.want("adoption", s.changes(func() { s.apply("v1.33.4", adopt, web) }), "TagResource TagResource")

	rival := *s
	rival.request = drivers.Request{Cluster: drivers.Ref{Namespace: "other", Name: "shop", ID: "id1"}, Credential: awsfake.Credential()}
	s.wantError(rival.try("v1.33.4", adopt), true, "belongs to Cluster team/shop")

	cluster.FargateProfiles = []string{"f1", "f2", "f3"}
	s.want("what is not ours", s.changes(func() {
		s.wantError(s.try("v1.35.0", adopt, web), true, "node group gpu runs 1.33 and is in no pool")
		s.wantError(s.finish(drivers.Engine.Remove), false, "(node group gpu, Fargate profile f1, Fargate profile f2, Fargate profile f3), so nothing is deleted")
		delete(cluster.Groups, "gpu")
		cluster.FargateProfiles, cluster.Protected = nil, true
		s.wantError(s.finish(drivers.Engine.Remove), false, "deletion protection")
	}), "")
	cluster.Protected = false
	s.want("removal", s.changes(func() { s.must(s.finish(drivers.Engine.Remove)) }), "DeleteNodegroup DeleteCluster")
}

func TestUnknownIsNeverGoneAndGoneIsNotMadeAgain(t *testing.T) {
	s := newSite(t)
	s.request.Config = configuration(t, "v1.34.3", base)
	lost := awsfake.Fault{Status: 500, Code: "ServerException", Late: true}
	s.cloud.Refuse("CreateCluster", lost, lost, lost)
	s.wantError(s.finish(drivers.Engine.Create), false, "ServerException")
	s.must(s.finish(drivers.Engine.Remove))
	if s.cloud.Cluster("shop") != nil {
		t.Fatal("a cluster that EKS did not show yet is left")
	}

	s.request.Cluster.ID, s.request.State = "id2", nil
	s.apply("v1.34.3", base)
	s.request.Credential["accessKey"] = []byte(awsfake.StrangerKey)
	s.wantError(s.finish(drivers.Engine.Remove), false, "the cluster is in account "+awsfake.Account)
	s.request.Credential = nil
	s.wantError(s.finish(drivers.Engine.Remove), true, "credentialSecret")
	stateless := *s
	stateless.request.State = nil
	s.wantError(stateless.finish(drivers.Engine.Remove), true, "credentialSecret")
	s.request.Credential = awsfake.Credential()
	s.cloud.Refuse("DescribeCluster", awsfake.Fault{Status: 404, Code: "NotFound", Message: "a proxy's"})
	s.wantError(s.finish(drivers.Engine.Remove), false, "a proxy's")

	s.cloud.DropCluster("shop")
	s.want("a lost cluster", s.changes(func() { s.wantError(s.finish(drivers.Engine.Update), false, "is gone, and it is not made again") }), "")
	s.request.State = []byte(`{"formatVersion": 2}`)
	s.wantError(s.finish(drivers.Engine.Remove), false, "needs a newer driver")
}

func TestRefusalsAreToldApart(t *testing.T) {
	s := newSite(t)
	refused := func(action string, fault awsfake.Fault, version string) error {
		s.cloud.Refuse(action, fault)
		return s.try(version, base)
	}
	s.wantError(refused("CreateCluster", awsfake.Fault{Status: 403, Code: "AccessDeniedException"}, "v1.33.4"), false, "lacks a permission for eks:CreateCluster")
	s.wantError(refused("CreateCluster", awsfake.Fault{Status: 400, Code: "ResourceLimitExceededException"}, "v1.33.4"), false, "quota in this region is used up")
	s.wantError(refused("CreateCluster", awsfake.Fault{Status: 400, Code: "UnsupportedAvailabilityZoneException"}, "v1.33.4"), true, "UnsupportedAvailabilityZone")
	before := len(s.cloud.Requests("CreateCluster"))
	err := refused("CreateCluster", awsfake.Fault{Status: 429, Code: "TooManyRequestsException", RetryAfter: "42"}, "v1.33.4")
	if later, ok := errors.AsType[*drivers.RetryAfterError](err); !ok || later.After != 42*time.Second || len(s.cloud.Requests("CreateCluster")) != before+1 {
		t.Errorf("throttling: %v", err)
	}
	// Nothing has been made, so the name may still change.
	s.request.Config = configuration(t, "v1.33.4", base+", name: renamed")
	s.must(s.finish(drivers.Engine.Create))
	const renamed = base + ", name: renamed"
	s.cloud.Refuse("UpdateClusterVersion", awsfake.Fault{Status: 409, Code: "ResourceInUseException"}, awsfake.Fault{Status: 400, Code: "InvalidStateException"})
	s.wantError(s.try("v1.34.3", renamed), true, "upgrade --force")
	s.request.Force = true
	s.apply("v1.34.3", renamed)
	if all := s.cloud.Requests("UpdateClusterVersion"); !strings.Contains(all[len(all)-1].Body, `"force":true`) {
		t.Errorf("not forced: %v", all)
	}
	s.request.Credential["accessKey"] = []byte("REVOKED")
	s.wantError(s.finish(drivers.Engine.Remove), false, "mistyped, revoked or expired")
}

func TestKubeconfigHasASignedTokenThatIsRenewedInTime(t *testing.T) {
	s := newSite(t)
	s.apply("v1.34.3", base)
	token := func() string {
		s.must(s.finish(drivers.Engine.Maintain))
		config, err := clientcmd.RESTConfigFromKubeConfig(s.last.Access.Kubeconfig)
		s.must(err)
		if s.last.MaintainAfter <= 0 || s.last.MaintainAfter > 5*time.Minute ||
			string(config.CAData) != "authority of shop" || s.last.Secrets[0] != config.BearerToken {
			t.Fatalf("result: %+v", s.last)
		}
		return config.BearerToken
	}
	first := token()
	text, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(first, "k8s-aws-v1."))
	s.must(err)
	signed, err := url.Parse(string(text))
	s.must(err)
	// This is the request that a cluster sends to STS. It is only signed here.
	check, err := http.NewRequest(http.MethodGet, "https://sts.eu-west-1.amazonaws.com/?Action=GetCallerIdentity&Version=2011-06-15&X-Amz-Expires=60", nil)
	s.must(err)
	check.Header.Set("x-k8s-aws-id", "shop")
	at, err := time.Parse("20060102T150405Z", signed.Query().Get("X-Amz-Date"))
	s.must(err)
	const emptyBody = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
	want, _, err := v4.NewSigner().PresignHTTP(s.ctx, aws.Credentials{AccessKeyID: awsfake.AccessKey, SecretAccessKey: awsfake.SecretKey},
		check, emptyBody, "sts", "eu-west-1", at)
	s.must(err)
	s.want("token", string(text), want)

	s.request.State = json.RawMessage(strings.Replace(string(s.request.State), first, "held", 1))
	s.want("token that is not due", token(), "held")
	s.request.State = regexp.MustCompile(`"renewAt":"\d+`).ReplaceAll(s.request.State, []byte(`"renewAt":"2001`))
	renewed := token()
	s.request.Credential["secretKey"] = []byte("rotated")
	if renewed == "held" || token() == renewed {
		t.Error("a token that is due, or whose keys have changed, is kept")
	}
}

func TestAControlPlaneThatEKSHasUpgradedLeavesTheSpecWorking(t *testing.T) {
	s := newSite(t)
	s.apply("v1.32.3", base, web)
	s.cloud.Cluster("shop").Version = "1.34"
	if seen, err := eks.New().Observe(s.ctx, s.request); err != nil || !strings.Contains(seen.Warning, "set spec.version to v1.34.0") {
		t.Errorf("observed %+v, %v", seen, err)
	}
	// The server walks through the version between.
	s.want("on the way", s.changes(func() { s.apply("v1.33.4", base, web) }), "")
	s.want("at the end", s.changes(func() { s.apply("v1.34.0", base, web) })+" "+s.groups()[0].Version, "UpdateNodegroupVersion 1.34")
}
