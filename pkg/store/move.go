package store

// Move records how a spec takes a cluster from its locked defaults to newer ones. The spec's hash covers only the resulting values.
type Move struct {
	// MovesTo are the engine's defaults as they were when the upgrade or refresh started. It is nil if the spec keeps the locked defaults.
	MovesTo map[string]string `json:"movesTo,omitempty"`
	// RefreshID identifies the latest refresh request that this spec, or one before it, carries out.
	RefreshID string `json:"refreshID,omitempty"`
}
