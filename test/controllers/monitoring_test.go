package controllers

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"

	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/server"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
)

// scrape returns the server's metrics, without the labels that name the test's cluster.
func (e *env) scrape(leading *server.Controllers) string {
	families, err := server.Gatherer(func() *server.Controllers { return leading }).Gather()
	e.Must(err)
	var text strings.Builder
	for _, family := range families {
		_, err := expfmt.MetricFamilyToText(&text, family)
		e.Must(err)
	}
	return regexp.MustCompile(`cluster="a",?|,?namespace="`+e.Namespace+`",?`).ReplaceAllString(text.String(), "")
}

func (e *env) awaitMetrics(lines ...string) (text string) {
	e.T.Helper()
	await.Nil(e.T, func() error {
		text = e.scrape(e.Server)
		if i := slices.IndexFunc(lines, func(line string) bool { return !strings.Contains(text, "\n"+line) }); i >= 0 {
			return fmt.Errorf("want %s: %s", lines[i], regexp.MustCompile(`(?m)^slipway_(cl|etcd|snap|del).*\n`).FindAllString(text, -1))
		}
		return nil
	})
	return text
}

func TestEveryMetricOfTheRulesAndTheDashboardIsExported(t *testing.T) {
	t.Parallel()
	base := spec(3, loneWorker) + "snapshots: {schedule: '0 3 * * *'}\n"
	e := setUp(t, base)
	e.slipway("snapshot", "create", "a")
	seen := e.awaitMetrics("slipway_leader 1", "slipway_cluster_ready{} 1", "slipway_cluster_ready_nodes{} 4",
		"slipway_etcd_voters{} 3", "slipway_etcd_healthy_voters{} 3",
		"slipway_cluster_failed_attempts{} 0", "slipway_snapshot_last_timestamp_seconds{}", "slipway_stray_instances")
	if standby := e.scrape(nil); !strings.Contains(standby, "slipway_leader 0") || strings.Contains(standby, "slipway_cluster_") {
		t.Errorf("a server that stands by reports on clusters: %s", standby)
	}

	members := e.Names("a-control")
	e.stop(members[0])
	e.awaitMetrics("slipway_etcd_voters{} 3", "slipway_etcd_healthy_voters{} 2", "slipway_cluster_ready{} 0")
	e.Simulate("a", func(c *simulation.Cluster) { c.Machine(members[1]).Stopped = true })
	e.Settle()
	e.awaitMetrics("slipway_etcd_voters{} 3", "slipway_etcd_healthy_voters{} 0")
	e.Simulate("a", func(c *simulation.Cluster) {
		c.Machine(members[0]).Stopped, c.Machine(members[1]).Stopped = false, false
	})
	e.Settle()
	e.Await("a", v1.ClusterReady, "")

	e.fault("Create", errors.New("no capacity"))
	e.Apply("Cluster", "a", strings.Replace(base, "replicas: 1", "replicas: 2", 1))
	e.awaitMetrics("slipway_cluster_machines_backing_off{} 1")
	e.Apply("Cluster", "a", base+"version: v1.32.3")
	e.awaitMetrics("slipway_cluster_failed_attempts{} 1")
	e.Patch("Cluster", "a", "spec: {paused: true}")
	e.Delete("Cluster", "a")
	seen += e.awaitMetrics(`slipway_deletion_started_timestamp_seconds{kind="Cluster",name="a"}`)

	for _, file := range []string{"charts/slipway/files/alerts.yaml", "charts/slipway/files/dashboard.json", "docs/monitoring.md"} {
		text, err := os.ReadFile("../../" + file)
		e.Must(err)
		names := regexp.MustCompile(`slipway_\w+`).FindAllString(string(text), -1)
		if len(names) == 0 {
			t.Errorf("%s names no metric", file)
		}
		for _, name := range names {
			if !regexp.MustCompile(`\n` + name + `(_count)?[{ ]`).MatchString(seen) {
				t.Errorf("%s names %s, which is not exported", file, name)
			}
		}
	}
	e.Patch("Cluster", "a", "spec: {paused: false}")
	e.AwaitGone("Cluster", "a")
	await.Nil(t, func() error {
		if left := regexp.MustCompile(`(?m)^slipway_(cl|etcd|cert|snap|del).*`).FindString(e.scrape(e.Server)); left != "" {
			return fmt.Errorf("%s outlives its cluster", left)
		}
		return nil
	})
}
