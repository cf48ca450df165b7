package release

import "io"

// ReceiveAgent stores an agent that a node has handed over, if it has that digest. A node is a
// tenant's, so the program is known by its digest alone, and is never another cluster's by version.
func (c *Cache) ReceiveAgent(program io.Reader, digest string) error {
	if _, _, err := c.Blobs().Put(io.LimitReader(program, maxBlobBytes), digest); err != nil {
		return err
	}
	// The server may have added its own agent meanwhile, whose record has the version.
	if c.HasAgent(Agent{SHA256: digest}) {
		return nil
	}
	_, err := c.AddAgent(c.Blobs().Path(digest), digest)
	return err
}
