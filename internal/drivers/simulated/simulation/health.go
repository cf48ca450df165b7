package simulation

// Health holds what a health probe finds in a simulated cluster, apart from the state of its processes.
type Health struct {
	// Leaders maps the controller manager and the scheduler to the machine that was last given the lease.
	Leaders map[string]string `json:"leaders,omitempty"`
	// Idle names a process that runs on every machine and does no work.
	Idle string `json:"idle,omitempty"`
	// DNSCrash is the log line of a CoreDNS that is crash-looping.
	DNSCrash string `json:"dnsCrash,omitempty"`
	// RefusesProbes is an admission policy that denies the probe's objects.
	RefusesProbes bool `json:"refusesProbes,omitempty"`
	// StaleEndpoints names a Service whose endpoints are wrong.
	StaleEndpoints string `json:"staleEndpoints,omitempty"`
	// DeprecatedAPIs is, by machine, what only that machine's API server reports as in use.
	DeprecatedAPIs map[string]map[string]string `json:"deprecatedAPIs,omitempty"`
	// Unaskable names a machine whose API server works and cannot be reached on its own.
	Unaskable string `json:"unaskable,omitempty"`
}
