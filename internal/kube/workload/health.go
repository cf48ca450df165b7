package workload

import "slipway.dev/slipway/internal/kube/health"

func (c *remote) Health() health.Cluster { return health.Prober{Kube: c.kube, Config: c.config} }
