package cloud

import (
	"fmt"
	"testing"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/awsfake"
	"slipway.dev/slipway/test/support/clitest"
	"slipway.dev/slipway/test/support/testenv"
)

func TestAnAdoptedClusterIsDeletedOnlyIfAPersonChoseThat(t *testing.T) {
	t.Parallel()
	cloud, e := awsfake.Start(t), testenv.New(t, nil)
	run := func(stdin string, args ...string) {
		t.Helper()
		clitest.Want(t, stdin, append(args, "--kubeconfig", e.Kubeconfig, "-n", e.Namespace), 0)
	}
	// Drivers belong to no namespace, so this one has a name of its own.
	run("", "driver", "add", build(t, "eks"), "--name", "adopting", "--endpoint", cloud.URL)
	e.PutSecret("aws", v1.SecretTypeCredential, map[string]string{"accessKey": awsfake.AccessKey, "secretKey": awsfake.SecretKey})
	for name, c := range map[string]struct {
		annotations, policy string
		stays               bool
	}{
		"by-default": {"", "", true},
		"chosen":     {"", "deletionPolicy: Delete", false},
		// An earlier server gave it its ID, and the CRD of that time its policy.
		"stored-default": {"slipway.dev/id: earlier", "deletionPolicy: Delete", true},
	} {
		cloud.Edit(func() { cloud.AddCluster(&awsfake.Cluster{Name: name, Version: "1.33"}) })
		run(fmt.Sprintf(`{apiVersion: slipway.dev/v1, kind: Cluster, metadata: {name: %s, annotations: {%s}},
  spec: {version: v1.33.0, engine: {driver: adopting, credentialSecret: aws, config: {region: eu-west-1, adopt: true}}, %s}}`,
			name, c.annotations, c.policy), "apply", "-f", "-", "--wait")
		run("", "delete", "cluster", name, "--yes")
		cloud.Edit(func() {
			if stays := cloud.Cluster(name) != nil; stays != c.stays {
				t.Errorf("%s: the EKS cluster stays: %t", name, stays)
			}
		})
	}
}
