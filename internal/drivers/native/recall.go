package native

import (
	"crypto/sha256"
	"time"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/security/pki"
	"slipway.dev/slipway/pkg/drivers"
)

// decoded is the state that a cluster was last observed with. Decoding it would otherwise be most of the work on an idle cluster.
type decoded struct {
	from  [sha256.Size]byte
	state *model.State
	// adminExpires and caExpires are zero until the cluster has keys.
	adminExpires, caExpires time.Time
}

// recall decodes a request's state, unless it is the same as last time. The
// caller may change the fields of the state and of its nodes, but nothing that those refer to.
func (e *engine) recall(r drivers.Request) (decoded, error) {
	from := sha256.Sum256(r.State)
	found, _ := e.states.Get(r.Cluster)
	last, _ := found.(decoded)
	if last.from != from {
		s, err := model.ReadState(r.State)
		if err != nil {
			return decoded{}, err
		}
		last = decoded{from: from, state: s}
		if s.PKI != nil {
			last.adminExpires, last.caExpires = pki.End(s.Admin.Cert), pki.End(s.PKI.Cluster.Cert)
		}
		e.states.Add(r.Cluster, last)
	}
	own := *last.state
	own.Nodes = make(map[string]*model.NodeState, len(own.Nodes))
	for id, n := range last.state.Nodes {
		own.Nodes[id] = new(*n)
	}
	last.state = &own
	return last, nil
}
