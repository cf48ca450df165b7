package ec2

import (
	"cmp"
	"slices"

	"slipway.dev/slipway/internal/drivers/amazon"
	"slipway.dev/slipway/pkg/drivers"
)

const schema = `{
  "type": "object",
  "additionalProperties": false,
  "required": ["region", "image", "instanceType", "subnets"],
  "properties": {
    "image": {"type": "string", "pattern": "^ami-[0-9a-f]+$", "description": "The ID of a Linux image with cloud-init, such as ami-0abc1234."},
    "instanceType": {"type": "string", "minLength": 1, "description": "The instance type, such as m7i.large."},
    "subnets": {"type": "array", "minItems": 1, "maxItems": 32, "uniqueItems": true, "items": {"type": "string", "minLength": 1},
      "description": "Subnets, whose zones the machines are spread over."},
    "securityGroups": {"type": "array", "uniqueItems": true, "items": {"type": "string", "minLength": 1},
      "description": "The IDs of security groups. The VPC's default one if left out."},
    "diskSize": {"type": "integer", "minimum": 8, "maximum": 65536, "description": "The root disk in GiB. 40 if left out."},
    "spot": {"type": "boolean", "description": "Uses spot instances."},
    "instanceProfile": {"type": "string", "description": "The name or ARN of an IAM instance profile."},
    "publicIP": {"type": "boolean", "description": "Whether an instance gets a public address. The subnet decides if left out."},
    "access": {"enum": ["ssh", "join"], "description": "Whether the server logs in, or the instance dials out. ssh if left out."},
    "sshAddress": {"enum": ["private", "public"], "description": "Where the server logs in. The public address, if there is one, if left out."},
    "privateKey": {"type": "string", "writeOnly": true, "description": "The SSH key to log in with, without a passphrase."},` + amazon.CommonProperties + `
  }
}`

type config struct {
	Region          string             `json:"region"`
	Image           string             `json:"image"`
	InstanceType    string             `json:"instanceType"`
	Subnets         []string           `json:"subnets"`
	SecurityGroups  []string           `json:"securityGroups"`
	DiskSize        int32              `json:"diskSize"`
	Spot            bool               `json:"spot"`
	InstanceProfile string             `json:"instanceProfile"`
	PublicIP        *bool              `json:"publicIP"`
	Access          drivers.AccessMode `json:"access"`
	SSHAddress      string             `json:"sshAddress"`
	Tags            map[string]string  `json:"tags"`
}

func decode(text []byte) (c config, err error) {
	if err := drivers.DecodeConfig(text, &c); err != nil {
		return c, err
	}
	c.Access = cmp.Or(c.Access, drivers.AccessSSH)
	slices.Sort(c.Subnets)
	switch {
	case c.Image == "" || c.InstanceType == "" || len(c.Subnets) == 0:
		return c, amazon.Invalid("config: image, instanceType and subnets are needed")
	case c.Access != drivers.AccessSSH && c.Access != drivers.AccessJoin:
		return c, amazon.Invalid("config.access: %q is neither ssh nor join", c.Access)
	case c.SSHAddress == "public" && c.PublicIP != nil && !*c.PublicIP:
		return c, amazon.Invalid("config.sshAddress: public cannot go with publicIP: false")
	}
	return c, cmp.Or(amazon.CheckRegion(c.Region), amazon.CheckTags(c.Tags))
}
