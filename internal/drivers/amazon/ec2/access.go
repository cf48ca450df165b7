package ec2

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"golang.org/x/crypto/ssh"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/internal/drivers/amazon"
	"slipway.dev/slipway/internal/security/sshkey"
	"slipway.dev/slipway/internal/text/textfile"
	"slipway.dev/slipway/pkg/drivers"
)

const (
	loginUser     = "slipway"
	userDataLimit = 16 << 10
)

// cloudConfig is the part of cloud-init's format that the driver writes.
type cloudConfig struct {
	Users    []cloudUser       `json:"users,omitempty"`
	HostKeys map[string]string `json:"ssh_keys,omitempty"`
	Commands []string          `json:"runcmd,omitempty"`
}

type cloudUser struct {
	Name  string   `json:"name"`
	Shell string   `json:"shell"`
	Sudo  string   `json:"sudo"`
	Keys  []string `json:"ssh_authorized_keys"`
}

// firstBoot returns the user data, in base64, and the public host key that it sets, if it sets one.
func firstBoot(c config, m drivers.Machine) (userData, hostKey string, err error) {
	var boot cloudConfig
	if c.Access == drivers.AccessJoin {
		if m.JoinCommand == "" {
			return "", "", errors.New("the server has given no join command")
		}
		// As text it becomes a line of a script that only root reads, and so its secrets are in no process's arguments.
		boot.Commands = []string{m.JoinCommand}
	} else {
		key, signer, err := loginKey(m.Credential)
		if err != nil {
			return "", "", err
		}
		var private string
		if private, hostKey, err = deriveHostKey(key, m.Ref); err != nil {
			return "", "", err
		}
		boot.Users = []cloudUser{{Name: loginUser, Shell: "/bin/sh", Sudo: "ALL=(ALL) NOPASSWD:ALL", Keys: []string{authorized(signer.PublicKey())}}}
		boot.HostKeys = map[string]string{"ecdsa_private": private, "ecdsa_public": hostKey}
	}
	text, err := yaml.Marshal(boot)
	text = append([]byte("#cloud-config\n"), text...)
	if len(text) > userDataLimit {
		return "", "", amazon.Invalid("the user data has %d bytes, and EC2 takes %d", len(text), userDataLimit)
	}
	return base64.StdEncoding.EncodeToString(text), hostKey, err
}

func loginKey(credential drivers.Credential) ([]byte, ssh.Signer, error) {
	if len(credential["privateKey"]) == 0 {
		return nil, nil, amazon.Invalid("credentialSecret: the Secret needs an SSH key as privateKey, unless config.access is join")
	}
	signer, err := sshkey.Signer(map[string][]byte{"privateKey": credential["privateKey"]})
	if err != nil {
		return nil, nil, amazon.Invalid("credentialSecret: %w", err)
	}
	key, err := textfile.Decode(credential["privateKey"])
	return key, signer, err
}

func authorized(key ssh.PublicKey) string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
}

// deriveHostKey lets the first login be checked. The key is derived, and is ECDSA, whose
// PEM form has no random part, because a client token is replayed only for the same user data.
func deriveHostKey(secret []byte, machine drivers.Ref) (private, public string, err error) {
	scalar, err := hkdf.Key(sha256.New, secret, nil, "slipway host key "+machine.String()+" "+machine.ID, 32)
	if err != nil {
		return "", "", err
	}
	// This keeps it below the order of the curve.
	scalar[0] &= 0x7f
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), scalar)
	if err != nil {
		return "", "", err
	}
	der, derErr := x509.MarshalECPrivateKey(key)
	half, err := ssh.NewPublicKey(&key.PublicKey)
	if err := errors.Join(derErr, err); err != nil {
		return "", "", err
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})), authorized(half), nil
}

func (d *driver) SSHAccess(ctx context.Context, m drivers.Machine) (access drivers.SSHAccess, err error) {
	c, err := decode(m.Config)
	if err != nil {
		return access, err
	}
	key, _, err := loginKey(m.Credential)
	if err != nil {
		return access, err
	}
	found, _, err := d.find(ctx, m)
	if err != nil {
		return access, err
	}
	private, public := aws.ToString(found.PrivateIpAddress), aws.ToString(found.PublicIpAddress)
	access = drivers.SSHAccess{
		Address: map[string]string{"": cmp.Or(public, private), "private": private, "public": public}[c.SSHAddress],
		User:    loginUser, PrivateKey: key, HostKey: found.tag(tagHostKey),
	}
	if access.Address == "" {
		return drivers.SSHAccess{}, fmt.Errorf("instance %s has no %s address; see config.publicIP and config.sshAddress",
			aws.ToString(found.InstanceId), cmp.Or(c.SSHAddress, "IP"))
	}
	if access.HostKey == "" {
		_, access.HostKey, err = deriveHostKey(key, m.Ref)
	}
	return access, err
}
