package nodeconfig

import (
	"strconv"

	"slipway.dev/slipway/pkg/drivers"
)

// EtcdQuotaFlag limits the size of an etcd member's database.
const EtcdQuotaFlag = "quota-backend-bytes"

const (
	defaultEtcdQuota = "8589934592"
	// upstreamEtcdQuota is etcd's own default, which applies if the flag is absent or 0.
	upstreamEtcdQuota = 2 << 30
)

// EtcdQuota returns the quota in bytes that a configuration gives each etcd member. It is negative if there is none.
func EtcdQuota(config drivers.Configuration) int64 {
	values := flagValues(map[string]string{EtcdQuotaFlag: defaultEtcdQuota}, config.Components.Etcd)[EtcdQuotaFlag]
	if len(values) == 0 {
		return upstreamEtcdQuota
	}
	// etcd does not start with a value that is not a number, so no member runs with one.
	quota, _ := strconv.ParseInt(values[len(values)-1], 0, 64)
	if quota == 0 {
		return upstreamEtcdQuota
	}
	return quota
}
