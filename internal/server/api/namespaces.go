package api

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/server/api/wire"
	"slipway.dev/slipway/internal/service"
)

func listNamespaces(c *call) error {
	names, err := c.service.Lister().Namespaces(c.ctx, "Cluster")
	if err != nil {
		return err
	}
	return send(c, wire.Namespaces{Items: names})
}

func getRights(c *call) error {
	on, secrets := service.On, service.Right{Verb: "create", Resource: "secrets"}
	offered := []service.Right{
		on("create", "clusters"), on("update", "clusters"), on("patch", "clusters"), on("delete", "clusters"),
		service.RightPlan, service.RightWhy, service.RightLogs, service.RightKubeconfig, service.RightAdminKubeconfig,
		on("delete", "machines"), on("create", "etcdsnapshots"), on("patch", "etcdsnapshots"), on("create", "operations"), on("watch", "operations"),
		on("create", "hosts"), on("update", "hosts"), on("delete", "hosts"), on("update", "settings"), secrets,
	}
	held := make([]string, len(offered))
	asking, ctx := errgroup.WithContext(c.ctx)
	for i, right := range offered {
		asking.Go(func() error {
			namespace, name := c.namespace, ""
			if right.Resource == "settings" {
				namespace = ""
			} else if right.Resource == "clusters" && right != on("create", "clusters") {
				name = c.query("cluster")
			}
			allowed, err := c.service.Access().May(ctx, right, namespace, name)
			// Without a server whose permissions they could use, these depend on what the caller may read.
			if allowed || c.service.Server == nil && right.Subresource != "" {
				held[i] = right.String()
			}
			return err
		})
	}
	if err := asking.Wait(); err != nil {
		return err
	}
	return send(c, wire.Rights{Items: slices.DeleteFunc(held, func(right string) bool { return right == "" })})
}

func validate(c *call) error {
	if err := c.service.Access().Require(c.ctx, service.On("list", "clusters"), c.namespace, ""); err != nil {
		return err
	}
	text, _, err := c.body()
	if err != nil {
		return err
	}
	documents, err := c.read(wire.File{Content: string(text)})
	if err != nil {
		return err
	}
	var all page[*unstructured.Unstructured]
	for _, d := range documents {
		if d.Object.GetKind() == "Secret" {
			delete(d.Object.Object, "data")
			delete(d.Object.Object, "stringData")
			d.Object.SetAnnotations(nil)
		}
		all.Items = append(all.Items, d.Object)
	}
	return send(c, all)
}

func planFiles(c *call) error {
	if err := c.service.Access().Require(c.ctx, service.RightPlan, c.namespace, ""); err != nil {
		return err
	}
	text, yaml, err := c.body()
	var ask wire.PlanRequest
	if yaml {
		ask.Files = []wire.File{{Content: string(text)}}
	} else if err == nil {
		ask, err = decode[wire.PlanRequest](text)
	}
	if err != nil {
		return err
	}
	if len(ask.Files) == 0 || len(ask.Files) > maxPlanFiles {
		return service.Invalid("files", "must have from 1 to 1000 files")
	}
	documents, err := c.read(ask.Files...)
	if err != nil {
		return err
	}
	plan, err := c.plan(func(ctx context.Context) (service.Plan, error) {
		s := *c.service
		s.Manager = cmp.Or(ask.FieldManager, "slipway-cli")
		return s.Resources().PlanDocuments(ctx, documents)
	})
	if err != nil {
		return err
	}
	return send(c, plan)
}

func createCredential(c *call) error {
	credential, err := receive[wire.Credential](c)
	if err != nil {
		return err
	}
	c.name, c.detail = credential.Name, credential.Type
	if err := c.service.Resources().AddCredential(c.ctx, c.namespace, credential.Name, corev1.SecretType(credential.Type), credential.Data); err != nil {
		return err
	}
	return send(c, wire.Credential{Name: credential.Name, Type: credential.Type})
}
