package jointoken

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/pkg/drivers"
)

const machineTokenLife = 24 * time.Hour

func machineTokenName(machine string) string { return machine + "-join-token" }

// MachineCommand returns the command that joins one host as an existing Machine. The command is generated once, with a new token,
// and then stored, because cloud providers reject a repeated request whose user data has changed.
func (s Store) MachineCommand(ctx context.Context, m drivers.Machine, command func(token string) (string, error)) (string, error) {
	name := machineTokenName(m.Name)
	r, err := s.get(ctx, TypeToken, m.Namespace, name)
	switch {
	case errors.Is(err, ErrNone):
		r = &Record{secret: &corev1.Secret{Type: TypeToken, ObjectMeta: metav1.ObjectMeta{Name: name}}}
	case err != nil:
		return "", err
	case r.Machine == m.Ref && time.Now().Before(r.Expires):
		return r.Command, nil
	}
	secret := rand.Text()
	*r = Record{SHA256: sum(secret), Cluster: m.Cluster, Machine: m.Ref, Roles: m.Roles, Expires: time.Now().Add(machineTokenLife), secret: r.secret}
	if r.Command, err = command(m.Namespace + "." + name + "." + secret); err != nil {
		return "", err
	}
	return r.Command, s.Save(ctx, r)
}

// AdmitFirst stores the first key that is presented with a machine's token, and rejects any other key.
func (s Store) AdmitFirst(ctx context.Context, token *Record, key string) error {
	host, err := s.Host(ctx, token.Machine.Namespace, token.Machine.Name)
	if err == nil && host.Machine != token.Machine {
		// The key was left by an abandoned machine of the same name.
		if err = s.Delete(ctx, host); err == nil {
			err = ErrNone
		}
	}
	switch {
	case errors.Is(err, ErrNone):
		return s.Admit(ctx, drivers.Machine{Ref: token.Machine, Cluster: token.Cluster}, key)
	case err == nil && host.SHA256 != key:
		return ErrNone
	}
	return err
}

// Forget deletes a machine's token and its host's key.
func (s Store) Forget(ctx context.Context, machine drivers.Ref) error {
	token, tokenErr := s.get(ctx, TypeToken, machine.Namespace, machineTokenName(machine.Name))
	host, hostErr := s.Host(ctx, machine.Namespace, machine.Name)
	for _, err := range []error{tokenErr, hostErr} {
		if err != nil && !errors.Is(err, ErrNone) {
			return err
		}
	}
	for _, r := range []*Record{token, host} {
		if r != nil && r.Machine == machine {
			if err := s.Delete(ctx, r); err != nil {
				return err
			}
		}
	}
	return nil
}
