// Package sweep finds instances that have Slipway's tags and no Machine.
package sweep

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/kube/lifecycle"
	"slipway.dev/slipway/internal/kube/metrics"
	"slipway.dev/slipway/internal/security/redact"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/settings"
	"slipway.dev/slipway/pkg/store"
)

// Every is the time between two sweeps. An instance is a stray once two consecutive sweeps have found it without a Machine.
const Every = 10 * time.Minute

var strays = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
	Name: "slipway_stray_instances",
	Help: "Instances that have Slipway's tags and no Machine.",
}, []string{"driver"})

// Sweeper finds stray instances.
type Sweeper struct {
	env machinegroup.Env
	// suspects are the instances without a Machine that the last sweep found.
	suspects map[drivers.Ref]bool
}

// New returns a Sweeper that has seen nothing yet.
func New(env machinegroup.Env) *Sweeper { return &Sweeper{env: env} }

// Register schedules periodic sweeps.
func Register(env machinegroup.Env) {
	s := New(env)
	s.resetCounts()
	env.NewQueue("sweep", func(ctx context.Context, _, _ string) (lifecycle.Result, error) {
		if err := s.Sweep(ctx); err != nil {
			logrus.WithError(err).Warn("The sweep for stray instances is incomplete")
		}
		return lifecycle.Result{After: Every}, nil
	}).EnqueueAfter("", "all", time.Minute)
}

// resetCounts sets the metric to zero for each driver, so that a graph can tell zero from missing data.
func (s *Sweeper) resetCounts() {
	for _, info := range s.env.Drivers.MachineDrivers() {
		strays.WithLabelValues(info.Name).Set(0)
	}
}

// account is one combination of credential and config with which a driver can list instances.
type account struct{ driver, namespace, secret, config string }

// Sweep reports stray instances, and deletes them if the setting delete-stray-instances is true.
func (s *Sweeper) Sweep(ctx context.Context) (err error) {
	accounts, known := map[account]bool{}, map[drivers.Ref]bool{}
	for _, info := range s.env.Drivers.MachineDrivers() {
		if info.Local {
			accounts[account{driver: info.Name}] = true
		}
	}
	for _, m := range s.env.Machines.List() {
		known[driverargs.Ref(m)] = true
		if !accounts[account{driver: m.Spec.Driver}] {
			accounts[account{m.Spec.Driver, m.Namespace, m.Spec.CredentialSecret, string(driverargs.Config(m.Spec.Config))}] = true
		}
	}
	found := map[drivers.Ref]bool{}
	s.resetCounts()
	for a := range accounts {
		err = errors.Join(err, s.sweepAccount(ctx, a, known, found))
	}
	s.suspects = found
	return err
}

func (s *Sweeper) sweepAccount(ctx context.Context, a account, known, found map[drivers.Ref]bool) error {
	driver, _ := s.env.Drivers.MachineDriver(a.driver)
	lister, ok := drivers.As[drivers.Lister](driver)
	if !ok {
		return nil
	}
	credential, err := driverargs.Credential(ctx, s.env.Secrets, driver.Info(), a.namespace, a.secret)
	if err != nil {
		return err
	}
	var secrets redact.Set
	secrets.AddData(credential)
	instances, err := lister.List(driverargs.WithNamespace(ctx, a.namespace), []byte(a.config), credential)
	for _, instance := range instances {
		// One tenant's credential is not used on another's instances.
		foreign := a.namespace != "" && instance.Namespace != a.namespace || s.env.Namespace != "" && instance.Namespace != s.env.Namespace
		if foreign || known[instance.Ref] || found[instance.Ref] {
			continue
		}
		found[instance.Ref] = true
		if s.suspects[instance.Ref] {
			instance.Config, instance.Credential = []byte(a.config), credential
			err = errors.Join(err, s.handle(ctx, driver, instance))
		}
	}
	return secrets.Error(err)
}

func (s *Sweeper) handle(ctx context.Context, driver drivers.MachineDriver, instance drivers.Machine) error {
	core := s.env.Client.Kube.CoreV1()
	// A Machine of that name may have lost its ID, and an orphaned cluster is meant to keep running.
	_, machineErr := s.env.Machines.Fetch(ctx, instance.Namespace, instance.Name)
	_, orphanErr := core.Secrets(instance.Namespace).Get(ctx, policy.OrphanSecretName(instance.Cluster), metav1.GetOptions{})
	if orphanErr == nil {
		return nil
	}
	record, recordErr := core.ConfigMaps(instance.Namespace).Get(ctx, store.AbandonedRecordName(instance.Cluster), metav1.GetOptions{})
	if recordErr != nil && !apierrors.IsNotFound(recordErr) {
		return fmt.Errorf("find out whether instance %s was orphaned: %w", instance.Ref, recordErr)
	}
	if recordErr == nil && record.Data[policy.OrphanRecordKey(instance.Ref)] != "" {
		return nil
	}
	_, namespaceErr := core.Namespaces().Get(ctx, instance.Namespace, metav1.GetOptions{})
	certain := apierrors.IsNotFound(machineErr) && apierrors.IsNotFound(orphanErr) && namespaceErr == nil

	cluster, ok := s.env.Clusters.Get(instance.Namespace, instance.Cluster.Name)
	ours := ok && cluster.Annotations[v1.AnnotationID] == instance.Cluster.ID
	// Another server may share a cloud account, so only strays of this server's own clusters are deleted there.
	certain = certain && (ours || driver.Info().Local)
	// During a move or a restore, only some of a cluster's Machines may exist here.
	certain = certain && (!ours || !policy.Paused(cluster, nil))

	name := driver.Info().Name
	strays.WithLabelValues(name).Inc()
	message := fmt.Sprintf("the %s instance %s, with the ID %s, has no Machine", name, instance.Ref, instance.ID)
	var err error
	if certain && settings.DeleteStrayInstances.Get(s.env.Setting) {
		message += ", and is being deleted"
		_, err = driver.Delete(ctx, instance)
	}
	logrus.Warn(message)
	if ours {
		s.env.Events.Event(cluster, corev1.EventTypeWarning, "StrayInstance", message)
	}
	return err
}
