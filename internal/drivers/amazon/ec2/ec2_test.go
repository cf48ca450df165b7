package ec2_test

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/service/ec2"
	"golang.org/x/crypto/ssh"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/internal/drivers/amazon"
	"slipway.dev/slipway/internal/drivers/amazon/ec2"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/drivers/conformance"
	"slipway.dev/slipway/test/support/awsfake"
	"slipway.dev/slipway/test/support/prereq"
)

type site struct {
	*testing.T
	drivers.MachineDriver
	cloud      *awsfake.Server
	ctx        context.Context
	credential drivers.Credential
}

func newSite(t *testing.T) *site {
	t.Parallel()
	s := &site{T: t, MachineDriver: ec2.New(), cloud: awsfake.Start(t), credential: awsfake.Credential()}
	_, key, _ := ed25519.GenerateKey(nil)
	block, err := ssh.MarshalPrivateKey(key, "")
	s.must(err)
	s.ctx, s.credential["privateKey"] = awsfake.Context(t, s.cloud.URL), pem.EncodeToMemory(block)
	return s
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) machine(name, more string) drivers.Machine {
	return drivers.Machine{
		Ref: drivers.Ref{Namespace: "team", Name: name, ID: "id-" + name}, Cluster: drivers.Ref{Namespace: "team", Name: "shop", ID: "c1"}, Credential: s.credential,
		Config: fmt.Appendf(nil, `{"region": "eu-west-1", "image": %q, "instanceType": "m7i.large", "subnets": ["subnet-a", "subnet-b", "subnet-c"]%s}`,
			awsfake.Image, more),
	}
}

// provide does as the machine controller, with a driver that has crashed before each step.
func (s *site) provide(m drivers.Machine) (instance drivers.Instance, err error) {
	for range 100 {
		if instance, err = ec2.New().Get(s.ctx, m); errors.Is(err, drivers.ErrNotFound) {
			if instance, err = ec2.New().Create(s.ctx, m); errors.Is(err, drivers.ErrAlreadyExists) {
				instance, err = ec2.New().Update(s.ctx, m)
			}
		}
		if err != nil || instance.Progress.Done() {
			return instance, err
		}
	}
	return instance, errors.New("still " + instance.Progress.String())
}

func (s *site) remove(m drivers.Machine) error {
	for range 100 {
		if progress, err := s.Delete(s.ctx, m); err != nil || progress.Done() {
			return err
		}
	}
	return errors.New("it is still there")
}

func (s *site) wantStates(want string) {
	s.Helper()
	var states []string
	for _, i := range s.cloud.Instances() {
		states = append(states, i.State)
	}
	if got := strings.Join(states, " "); got != want {
		s.Fatalf("the instances are %q, want %q", got, want)
	}
}

func TestConformanceOnMoto(t *testing.T) {
	s := newSite(t)
	ctx := awsfake.Context(t, awsfake.Moto(t))
	session, err := amazon.Session(ctx, "eu-west-1", s.credential)
	s.must(err)
	subnets, err := sdk.NewFromConfig(session).DescribeSubnets(ctx, nil)
	s.must(err)
	images, err := sdk.NewFromConfig(session).DescribeImages(ctx, &sdk.DescribeImagesInput{Owners: []string{"amazon"}})
	s.must(err)
	config := fmt.Appendf(nil, `{"region": "eu-west-1", "image": %q, "instanceType": "t3.large", "subnets": [%q]}`,
		*images.Images[0].ImageId, *subnets.Subnets[0].SubnetId)
	s.must(conformance.Suite{New: ec2.New, Config: config, Credential: s.credential, InvalidConfig: []byte(`{"zone": "a"}`)}.Check(ctx, nil))
}

func TestAnInstanceThatIsNotListedYetIsNeitherMadeTwiceNorLeft(t *testing.T) {
	s := newSite(t)
	first := s.machine("first", "")
	_, err := s.Create(s.ctx, first)
	s.must(err)
	// Another request under the same token is not another instance either.
	if _, err := ec2.New().Create(s.ctx, s.machine("first", `, "spot": true`)); !errors.Is(err, drivers.ErrAlreadyExists) {
		t.Errorf("changed parameters: %v", err)
	}
	_, err = s.provide(first)
	s.must(err)
	_, err = s.provide(s.machine("second", ""))
	s.must(err)
	s.wantStates("running running")

	lost, third := awsfake.Fault{Status: 500, Code: "InternalError", Late: true}, s.machine("third", "")
	s.cloud.Refuse("RunInstances", lost, lost, lost)
	if _, err := s.Create(s.ctx, third); err == nil {
		t.Fatal("the answers were not lost")
	}
	s.must(s.remove(third))
	s.wantStates("running running terminated")
}

func TestZonesSpotTagsAndPaging(t *testing.T) {
	s := newSite(t)
	zones, err := s.MachineDriver.(drivers.Zoner).Zones(s.ctx, s.machine("any", "").Config, s.credential)
	if s.must(err); fmt.Sprint(zones) != "[eu-west-1a eu-west-1b eu-west-1c]" {
		t.Fatalf("zones: %v", zones)
	}
	for i, zone := range zones {
		m := s.machine(zone, `, "spot": true, "diskSize": 100, "tags": {"cost": 12}`)
		m.Zone = zone
		instance, err := s.provide(m)
		made := s.cloud.Instances()[i]
		s.must(err)
		if instance.Zone != zone || !instance.Interruptible || instance.ProviderID != "aws:///"+zone+"/"+made.ID ||
			!slices.Contains(made.Tags, awsfake.Tag{Key: "cost", Value: "12"}) {
			t.Errorf("%+v, %+v", instance, made)
		}
		for key, want := range map[string]string{
			"BlockDeviceMapping.1.DeviceName": "/dev/xvda", "BlockDeviceMapping.1.Ebs.VolumeSize": "100", "BlockDeviceMapping.1.Ebs.Encrypted": "true",
			"MetadataOptions.HttpTokens": "required", "TagSpecification.2.ResourceType": "volume",
		} {
			if got := made.Launch.Get(key); got != want {
				t.Errorf("%s is %q", key, got)
			}
		}
	}
	listed, err := s.MachineDriver.(drivers.Lister).List(s.ctx, s.machine("any", "").Config, s.credential)
	if s.must(err); len(listed) != 3 || listed[2].Ref != s.machine(zones[2], "").Ref || listed[2].Cluster.ID != "c1" {
		t.Errorf("listed: %+v", listed)
	}
	wild := s.machine(zones[0], "")
	wild.ID = "*"
	s.must(s.remove(wild))
	s.wantStates("running running running")
}

func TestAnInstanceIsGoneOnlyWhenEC2SaysSo(t *testing.T) {
	s := newSite(t)
	m := s.machine("a", "")
	s.cloud.FailNext("RunInstances", "Server.SpotInstanceTermination")
	instance, err := s.provide(m)
	s.must(err)
	s.wantStates("terminated running")
	m.ProviderID = instance.ProviderID
	made := s.cloud.Instances()[1]

	made.State, made.ReasonCode = "stopped", "Server.SpotInstanceShutdown"
	if taken, err := s.Get(s.ctx, m); err != nil || taken.State != "interrupted" {
		t.Errorf("interrupted: %+v, %v", taken, err)
	}
	made.ReasonCode = "Client.UserInitiatedShutdown"
	if stopped, err := s.Get(s.ctx, m); err != nil || stopped.State != "stopped" || !strings.Contains(stopped.Progress.WaitingFor, "someone to start") {
		t.Errorf("stopped: %+v, %v", stopped, err)
	}
	stranger := m
	stranger.Credential = drivers.Credential{"accessKey": []byte(awsfake.StrangerKey), "secretKey": []byte(awsfake.SecretKey)}
	if _, err := s.Get(s.ctx, stranger); err == nil || errors.Is(err, drivers.ErrNotFound) || s.remove(stranger) == nil {
		t.Errorf("with the keys of another account: %v", err)
	}
	tags := made.Tags
	made.Tags = nil
	if _, err := s.Get(s.ctx, m); err == nil || errors.Is(err, drivers.ErrNotFound) || s.remove(m) == nil || made.State != "stopped" {
		t.Errorf("without its tags: %v", err)
	}
	made.Tags, made.State = tags, "terminated"
	if _, err := s.Get(s.ctx, m); !errors.Is(err, drivers.ErrNotFound) {
		t.Errorf("terminated and still listed: %v", err)
	}
}

func TestRefusalsAreToldApart(t *testing.T) {
	s := newSite(t)
	m := s.machine("a", "")
	for _, c := range []struct {
		status     int
		code, want string
	}{
		{403, "UnauthorizedOperation", "lacks a permission for ec2:RunInstances"}, {400, "VcpuLimitExceeded", "quota in this region is used up"},
		{500, "InsufficientInstanceCapacity", "no room for this now"}, {503, "RequestLimitExceeded", "limits the rate of ec2:RunInstances"},
	} {
		s.cloud.Refuse("RunInstances", awsfake.Fault{Status: c.status, Code: c.code, Message: "No. Encoded authorization failure message: blob"})
		_, err := s.Create(s.ctx, m)
		if _, later := errors.AsType[*drivers.RetryAfterError](err); !strings.Contains(fmt.Sprint(err), c.want) || strings.Contains(err.Error(), "blob") ||
			later != (c.status == 503) || errors.Is(err, drivers.ErrInvalidConfig) {
			t.Errorf("%s: %v", c.code, err)
		}
	}
	s.must(s.remove(m))
	elsewhere, keyless, long := m, m, s.machine("a", `, "access": "join"`)
	elsewhere.Zone, keyless.Credential, long.JoinCommand = "eu-west-1z", awsfake.Credential(), strings.Repeat("x", 17000)
	for want, m := range map[string]drivers.Machine{
		"none is in the zone": elsewhere, "needs an SSH key": keyless, "EC2 takes 16384": long,
		"InvalidAMIID.NotFound": s.machine("a", `, "image": "ami-00"`), "no subnet subnet-x": s.machine("a", `, "subnets": ["subnet-x"]`),
	} {
		if _, err := s.Create(s.ctx, m); !errors.Is(err, drivers.ErrInvalidConfig) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
		s.must(s.remove(m))
	}
	s.wantStates("")
}

func TestUserDataGivesTheServerItsWayIn(t *testing.T) {
	s := newSite(t)
	var boot struct {
		Users []struct {
			Name string
			Keys []string `json:"ssh_authorized_keys"`
		}
		HostKeys map[string]string `json:"ssh_keys"`
		Runcmd   []string
	}
	launch := func(m drivers.Machine) {
		_, err := s.provide(m)
		s.must(err)
		all := s.cloud.Instances()
		text, err := base64.StdEncoding.DecodeString(all[len(all)-1].Launch.Get("UserData"))
		if s.must(errors.Join(err, yaml.Unmarshal(text, &boot))); !strings.HasPrefix(string(text), "#cloud-config\n") {
			t.Fatalf("user data: %s", text)
		}
	}
	joining := s.machine("joining", `, "access": "join"`)
	joining.Credential, joining.JoinCommand = awsfake.Credential(), "echo 'a: #b' |\n TOKEN=\"$x\" sh"
	if launch(joining); !slices.Equal(boot.Runcmd, []string{joining.JoinCommand}) || boot.Users != nil {
		t.Errorf("user data: %+v", boot)
	}

	m := s.machine("dialled", `, "publicIP": true`)
	launch(m)
	access, err := s.MachineDriver.(drivers.SSHProvider).SSHAccess(s.ctx, m)
	s.must(err)
	publicOf := func(private string) string {
		file := filepath.Join(t.TempDir(), "key")
		s.must(os.WriteFile(file, []byte(private), 0o600))
		public, err := exec.CommandContext(s.ctx, prereq.Program(t, "ssh-keygen"), "-y", "-f", file).Output()
		s.must(err)
		return strings.TrimSpace(string(public))
	}
	if access.Address != "198.51.100.2" || access.User != boot.Users[0].Name ||
		publicOf(string(access.PrivateKey)) != boot.Users[0].Keys[0] || publicOf(boot.HostKeys["ecdsa_private"]) != access.HostKey {
		t.Errorf("the login %s@%s with the host key %s does not fit the user data", access.User, access.Address, access.HostKey)
	}
	inside, err := s.MachineDriver.(drivers.SSHProvider).SSHAccess(s.ctx, s.machine("dialled", `, "sshAddress": "private"`))
	if err != nil || inside.Address != "192.0.2.2" {
		t.Errorf("the private address is %s, %v", inside.Address, err)
	}
}

func TestAnInstanceIsNotTakenForGoneFromAnotherRegionOrWithoutKeys(t *testing.T) {
	s := newSite(t)
	m := s.machine("a", "")
	instance, err := s.provide(m)
	s.must(err)
	for _, credential := range []drivers.Credential{nil, {"accessKey": []byte("half")}} {
		keyless := m
		if keyless.Credential = credential; s.remove(keyless) == nil {
			t.Errorf("deleted with the credential %q", credential)
		}
	}
	for _, region := range []string{"us-east-1", "moon"} {
		moved := s.machine("a", `, "region": "`+region+`"`)
		moved.ProviderID = instance.ProviderID
		if _, err := s.Get(s.ctx, moved); !strings.Contains(fmt.Sprint(err), "config.region") || s.remove(moved) == nil {
			t.Errorf("from %s: %v", region, err)
		}
	}
	s.wantStates("running")
}
