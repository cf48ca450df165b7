package drivers

// Refresher is a Pinner whose clusters move to its current defaults in every upgrade, and in a refresh.
// For such a move, Pins is given the defaults in place of the applied values.
// It is for built-in drivers only.
type Refresher interface {
	Pinner
	// Defaults returns the values that a new cluster gets if its spec sets none.
	Defaults() map[string]string
	// Lacks describes, one noun phrase each, what a cluster gains by moving from its locked values to the wanted ones.
	Lacks(locked, wanted map[string]string) []string
}
