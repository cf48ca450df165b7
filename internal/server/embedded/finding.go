package embedded

// Finding is the outcome of one check of the embedded management plane or of its machine.
type Finding struct {
	Name string `json:"name"`
	// Problem is empty if all is well.
	Problem string `json:"problem,omitempty"`
	Fix     string `json:"fix,omitempty"`
	// Advice marks a problem that does not keep a small cluster from working.
	Advice bool `json:"advice,omitempty"`
}
