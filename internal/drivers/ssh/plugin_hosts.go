package ssh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"

	"slipway.dev/slipway/internal/security/sshkey"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// A plugin's instance is handed to this driver as a Host that is claimed from the start, with a Secret of the same name.
// annotationInstanceAddresses holds the instance's addresses. When they change, the plugin is asked for the login again.
const annotationInstanceAddresses = "slipway.dev/instance-addresses"

// keyFirst is the entry in that Secret with the key that the instance was created with. An instance never learns of a later key.
const keyFirst = "firstPrivateKey"

func lentName(m drivers.Machine) string { return m.Name + "-" + m.ID }

// HasHost reports whether an instance's Host is up to date and has passed its preflight checks.
func (d *driver) HasHost(ctx context.Context, m drivers.Machine, instance drivers.Instance) (bool, error) {
	host, err := d.claimed(ctx, m)
	if errors.Is(err, drivers.ErrNotFound) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return host.Annotations[annotationAddress] != "" && host.Annotations[annotationInstanceAddresses] == fmt.Sprint(instance.Addresses), nil
}

// EnsureHost creates or updates an instance's Host and Secret. It is done once the preflight checks have passed.
func (d *driver) EnsureHost(ctx context.Context, m drivers.Machine, instance drivers.Instance, access drivers.SSHAccess) (drivers.Progress, error) {
	name, key := lentName(m), map[string][]byte{"privateKey": access.PrivateKey}
	if _, err := sshkey.Signer(key); err != nil {
		return drivers.Progress{}, fmt.Errorf("the driver's SSH key: %w", err)
	}
	first, err := d.firstKey(ctx, m, access.PrivateKey)
	if err != nil {
		return drivers.Progress{}, err
	}
	key[keyFirst] = first
	secret := applycorev1.Secret(name, m.Namespace).WithType(v1.SecretTypeSSH).WithLabels(map[string]string{v1.LabelCluster: m.Cluster.Name}).
		WithAnnotations(map[string]string{v1.AnnotationClusterID: m.Cluster.ID}).WithData(key)
	if _, err := d.api.Kube.CoreV1().Secrets(m.Namespace).Apply(ctx, secret, metav1.ApplyOptions{FieldManager: "slipway"}); err != nil {
		return drivers.Progress{}, fmt.Errorf("write Secret %s: %w", name, err)
	}
	host, err := d.claimed(ctx, m)
	if errors.Is(err, drivers.ErrNotFound) {
		host = &v1.Host{ObjectMeta: metav1.ObjectMeta{
			Name: name, Labels: map[string]string{labelMachine: m.Name, v1.LabelCluster: m.Cluster.Name}, Annotations: map[string]string{annotationMachineID: m.ID},
		}}
	} else if err != nil {
		return drivers.Progress{}, err
	}
	before, addresses := host.Spec, fmt.Sprint(instance.Addresses)
	// Keep a host key that a person has accepted, unless the plugin reports one.
	host.Spec.SSHLogin = v1.SSHLogin{
		Address: access.Address, Port: cmp.Or(access.Port, 22), User: cmp.Or(access.User, "root"),
		CredentialSecret: name, HostKey: cmp.Or(access.HostKey, before.HostKey),
	}
	// A plugin that cannot know the host key of a new instance reports none.
	host.Spec.TrustFirstHostKey = host.Spec.HostKey == ""
	if i := slices.IndexFunc(instance.Addresses, func(a v1.Address) bool { return a.Type == corev1.NodeInternalIP }); i >= 0 {
		host.Spec.InternalAddress = instance.Addresses[i].Address
	}
	err = nil
	if host.Spec != before || host.Annotations[annotationInstanceAddresses] != addresses {
		host.Annotations[annotationInstanceAddresses] = addresses
		if host.UID == "" {
			_, err = d.api.Hosts(m.Namespace).Create(ctx, host, metav1.CreateOptions{})
		} else {
			_, err = d.api.Hosts(m.Namespace).Update(ctx, host, metav1.UpdateOptions{})
		}
	}
	if err != nil {
		return drivers.Progress{}, fmt.Errorf("write Host %s: %w", name, err)
	}
	// A new instance refuses logins for a while, so report that as progress and not as an error.
	checked, err := d.Update(ctx, m)
	if err != nil {
		checked.Progress = drivers.Wait(3*time.Second, "its SSH login: "+err.Error())
	}
	return checked.Progress, nil
}

// firstKey returns the key that an instance was first registered with, which is the given one for a new instance.
func (d *driver) firstKey(ctx context.Context, m drivers.Machine, given []byte) ([]byte, error) {
	secret, err := d.api.Kube.CoreV1().Secrets(m.Namespace).Get(ctx, lentName(m), metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && secret.Type != v1.SecretTypeSSH:
		return given, nil
	case err != nil:
		return nil, fmt.Errorf("read Secret %s: %w", lentName(m), err)
	case len(secret.Data[keyFirst]) > 0:
		return secret.Data[keyFirst], nil
	}
	return secret.Data["privateKey"], nil
}

// DeleteHost deletes the Host and the Secret that EnsureHost created. Call it once the instance is gone.
func (d *driver) DeleteHost(ctx context.Context, m drivers.Machine) error {
	d.cancelInstall(m)
	host, err := d.claimed(ctx, m)
	if err == nil && host.Annotations[annotationInstanceAddresses] != "" {
		d.conns.drop(host)
		err = d.api.Hosts(m.Namespace).Delete(ctx, host.Name, metav1.DeleteOptions{})
	}
	if err != nil && !errors.Is(err, drivers.ErrNotFound) && !apierrors.IsNotFound(err) {
		return err
	}
	secrets := d.api.Kube.CoreV1().Secrets(m.Namespace)
	// Check the type and the label, because a tenant can write the ID and so choose the Secret's name.
	secret, err := secrets.Get(ctx, lentName(m), metav1.GetOptions{})
	if err == nil && secret.Type == v1.SecretTypeSSH && secret.Labels[v1.LabelCluster] == m.Cluster.Name {
		err = secrets.Delete(ctx, secret.Name, metav1.DeleteOptions{})
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
