package ec2

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"slipway.dev/slipway/internal/drivers/amazon"
	"slipway.dev/slipway/pkg/drivers"
)

const (
	defaultDiskSize = 40
	// launches bounds how often a machine's instance is launched again after it has terminated before it was used.
	launches = 3
)

func (d *driver) Create(ctx context.Context, m drivers.Machine) (drivers.Instance, error) {
	c, err := decode(m.Config)
	if err != nil {
		return drivers.Instance{}, err
	}
	r, err := connect(ctx, m.Config, m.Credential)
	if err != nil {
		return drivers.Instance{}, err
	}
	earlier, err := d.instances(ctx, r, m)
	if err != nil {
		return drivers.Instance{}, err
	}
	if len(earlier) > 0 && !earlier[0].ended() {
		return earlier[0].report(r.name), nil
	}
	input, err := r.launchRequest(ctx, c, m)
	if err != nil {
		return drivers.Instance{}, err
	}
	var last instance
	// A token whose instance has ended would only bring that one back.
	for attempt := range launches {
		input.ClientToken = new(amazon.Digest(m.Namespace, m.Name, m.ID, strconv.Itoa(attempt)))
		if i := slices.IndexFunc(earlier, func(i instance) bool { return aws.ToString(i.ClientToken) == *input.ClientToken }); i >= 0 {
			last = earlier[i]
			continue
		}
		if last, err = d.launch(ctx, r, m, input); err != nil {
			return drivers.Instance{}, err
		}
		if !last.ended() {
			return last.report(r.name), nil
		}
	}
	d.forget(m.Ref)
	cause := "EC2 gives no reason"
	if last.StateReason != nil {
		cause = aws.ToString(last.StateReason.Message)
	}
	return drivers.Instance{}, amazon.Invalid("%d instances in a row ended as they started, the last being %s (%s); fix that, and delete the Machine",
		launches, aws.ToString(last.InstanceId), cause)
}

func (d *driver) launch(ctx context.Context, r region, m drivers.Machine, input *sdk.RunInstancesInput) (instance, error) {
	before := d.remember(m.Ref)
	answer, err := r.RunInstances(ctx, input)
	switch {
	case amazon.Code(err) == "IdempotentParameterMismatch":
		return instance{}, fmt.Errorf("an instance of machine %s, with other settings, %w", m.Name, drivers.ErrAlreadyExists)
	case err != nil:
		if amazon.Refused(err) && !before {
			d.forget(m.Ref)
		}
		return instance{}, final(err)
	case len(answer.Instances) != 1:
		return instance{}, fmt.Errorf("the answer to ec2:RunInstances has %d instances", len(answer.Instances))
	}
	return instance{answer.Instances[0]}, nil
}

// final marks the refusals that only an edit can fix. A bad parameter is not one: a new instance profile looks like that at first.
func final(err error) error {
	kind, _, _ := strings.Cut(amazon.Code(err), ".")
	switch kind {
	case "InvalidAMIID", "InvalidSubnetID", "InvalidGroup", "InvalidGroupId", "InvalidParameterCombination",
		"InvalidBlockDeviceMapping", "InvalidUserData", "Unsupported":
		return drivers.InvalidConfig(amazon.Explain(err))
	}
	return amazon.Explain(err)
}

func (r region) launchRequest(ctx context.Context, c config, m drivers.Machine) (*sdk.RunInstancesInput, error) {
	userData, hostKey, err := firstBoot(c, m)
	if err != nil {
		return nil, err
	}
	subnet, err := r.chooseSubnet(ctx, c, m)
	if err != nil {
		return nil, err
	}
	disk, err := r.rootDisk(ctx, c)
	if err != nil {
		return nil, err
	}
	input := &sdk.RunInstancesInput{
		MinCount: new(int32(1)), MaxCount: new(int32(1)), ImageId: &c.Image, InstanceType: types.InstanceType(c.InstanceType),
		UserData: &userData, BlockDeviceMappings: []types.BlockDeviceMapping{disk},
		NetworkInterfaces: []types.InstanceNetworkInterfaceSpecification{{
			DeviceIndex: new(int32(0)), SubnetId: &subnet, Groups: c.SecurityGroups, AssociatePublicIpAddress: c.PublicIP, DeleteOnTermination: new(true),
		}},
		// One hop keeps pods from the user data, which is secret.
		MetadataOptions: &types.InstanceMetadataOptionsRequest{HttpTokens: types.HttpTokensStateRequired, HttpPutResponseHopLimit: new(int32(1))},
	}
	if profile := c.InstanceProfile; strings.HasPrefix(profile, "arn:") {
		input.IamInstanceProfile = &types.IamInstanceProfileSpecification{Arn: &profile}
	} else if profile != "" {
		input.IamInstanceProfile = &types.IamInstanceProfileSpecification{Name: &profile}
	}
	if c.Spot {
		input.InstanceMarketOptions = &types.InstanceMarketOptionsRequest{MarketType: types.MarketTypeSpot, SpotOptions: &types.SpotMarketOptions{
			SpotInstanceType: types.SpotInstanceTypeOneTime, InstanceInterruptionBehavior: types.InstanceInterruptionBehaviorTerminate,
		}}
	}
	values := amazon.Tags(m.Cluster, c.Tags)
	values["Name"] = cmp.Or(values["Name"], m.Name)
	values[amazon.TagNamespace] = m.Namespace
	values[tagMachine] = m.Name
	values[tagMachineID] = m.ID
	if hostKey != "" {
		values[tagHostKey] = hostKey
	}
	var tags []types.Tag
	for _, key := range slices.Sorted(maps.Keys(values)) {
		tags = append(tags, types.Tag{Key: &key, Value: new(values[key])})
	}
	for _, kind := range []types.ResourceType{types.ResourceTypeInstance, types.ResourceTypeVolume, types.ResourceTypeNetworkInterface} {
		input.TagSpecifications = append(input.TagSpecifications, types.TagSpecification{ResourceType: kind, Tags: tags})
	}
	return input, nil
}

func (r region) rootDisk(ctx context.Context, c config) (disk types.BlockDeviceMapping, err error) {
	answer, err := r.DescribeImages(ctx, &sdk.DescribeImagesInput{ImageIds: []string{c.Image}})
	if err != nil {
		return disk, final(err)
	}
	if len(answer.Images) == 0 {
		return disk, amazon.Invalid("config.image: there is no image %s in %s that this account may use", c.Image, r.name)
	}
	image, size := answer.Images[0], int32(defaultDiskSize)
	for _, own := range image.BlockDeviceMappings {
		if own.Ebs != nil && aws.ToString(own.DeviceName) == aws.ToString(image.RootDeviceName) {
			size = max(size, aws.ToInt32(own.Ebs.VolumeSize))
		}
	}
	return types.BlockDeviceMapping{DeviceName: image.RootDeviceName, Ebs: &types.EbsBlockDevice{
		VolumeSize: new(cmp.Or(c.DiskSize, size)), VolumeType: types.VolumeTypeGp3, Encrypted: new(true), DeleteOnTermination: new(true),
	}}, nil
}

// chooseSubnet gives a machine the same one every time, since a client token holds only within a zone.
func (r region) chooseSubnet(ctx context.Context, c config, m drivers.Machine) (string, error) {
	zones, err := r.zones(ctx, c)
	if err != nil {
		return "", err
	}
	fitting := slices.DeleteFunc(slices.Clone(c.Subnets), func(subnet string) bool { return m.Zone != "" && zones[subnet] != m.Zone })
	if len(fitting) == 0 {
		return "", amazon.Invalid("config.subnets: none is in the zone %s; they are in %s", m.Zone, strings.Join(distinct(zones), ", "))
	}
	return fitting[crc32.ChecksumIEEE([]byte(m.ID))%uint32(len(fitting))], nil
}

// zones maps each subnet to its zone.
func (r region) zones(ctx context.Context, c config) (map[string]string, error) {
	zones := map[string]string{}
	for pages := sdk.NewDescribeSubnetsPaginator(r, &sdk.DescribeSubnetsInput{SubnetIds: c.Subnets}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, final(err)
		}
		for _, subnet := range page.Subnets {
			zones[aws.ToString(subnet.SubnetId)] = aws.ToString(subnet.AvailabilityZone)
		}
	}
	for _, subnet := range c.Subnets {
		if zones[subnet] == "" {
			return nil, fmt.Errorf("the answer to ec2:DescribeSubnets lacks %s", subnet)
		}
	}
	return zones, nil
}

func distinct(zones map[string]string) []string {
	return slices.Compact(slices.Sorted(maps.Values(zones)))
}

func (*driver) Zones(ctx context.Context, text json.RawMessage, credential drivers.Credential) ([]string, error) {
	c, err := decode(text)
	if err != nil {
		return nil, err
	}
	r, err := connect(ctx, text, credential)
	if err != nil {
		return nil, err
	}
	zones, err := r.zones(ctx, c)
	return distinct(zones), err
}
