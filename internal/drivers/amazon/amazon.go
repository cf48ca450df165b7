// Package amazon is what the eks and ec2 drivers share: credentials, tags and the meaning of AWS's errors.
// It and the packages below it are linked only into those drivers' own binaries.
package amazon

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"slipway.dev/slipway/pkg/drivers"
)

// The tags that identify a resource's owner.
const (
	TagNamespace = "slipway.dev/namespace"
	TagCluster   = "slipway.dev/cluster"
	TagClusterID = "slipway.dev/cluster-id"
)

const regionPattern = `^[a-z]{2,4}(-[a-z]+)+-[0-9]+$`

// A region becomes part of a host's name, so a tenant must not be able to write any other.
var regionForm = regexp.MustCompile(regionPattern)

// CommonProperties are those of both drivers' config schemas.
const CommonProperties = `
    "region": {"type": "string", "pattern": "` + regionPattern + `", "description": "The region, such as eu-west-1."},
    "tags": {"type": "object", "maxProperties": 40, "additionalProperties": {"type": "string", "maxLength": 256}, "description": "Tags for what is made."},
    "accessKey": {"type": "string", "writeOnly": true, "description": "The access key ID."},
    "secretKey": {"type": "string", "writeOnly": true, "description": "The secret access key."},
    "sessionToken": {"type": "string", "writeOnly": true, "description": "The token of temporary keys."},
    "assumeRole": {"type": "string", "writeOnly": true, "description": "The ARN of a role to take on with the keys."},
    "externalID": {"type": "string", "writeOnly": true, "description": "What that role's trust policy asks for."}`

// Invalid returns an error that only an edit can fix.
func Invalid(format string, args ...any) error {
	return drivers.InvalidConfig(fmt.Errorf(format, args...))
}

// CheckRegion refuses what is not a region's name.
func CheckRegion(region string) error {
	if !regionForm.MatchString(region) {
		return Invalid("config.region: %q is not a region, such as eu-west-1", region)
	}
	return nil
}

// CheckTags refuses the tags that are AWS's or Slipway's to set.
func CheckTags(tags map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		if lower := strings.ToLower(key); key == "" || len(key) > 128 || strings.HasPrefix(lower, "aws:") || strings.HasPrefix(lower, "slipway.dev/") {
			return Invalid("config.tags: %q is not a key of up to 128 characters that starts with neither aws: nor slipway.dev/", key)
		}
	}
	return nil
}

// Tags returns a person's tags with those that mark a cluster's resources.
func Tags(cluster drivers.Ref, given map[string]string) map[string]string {
	tags := map[string]string{}
	maps.Copy(tags, given)
	tags[TagNamespace], tags[TagCluster], tags[TagClusterID] = cluster.Namespace, cluster.Name, cluster.ID
	return tags
}

// Digest returns a 40-character hash of the parts, for use as a client token.
func Digest(parts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))[:40]
}

// Text returns plain data as JSON, for Digest.
func Text[T any](value T) string {
	// Only channels and functions fail.
	text, _ := json.Marshal(value)
	return string(text)
}
