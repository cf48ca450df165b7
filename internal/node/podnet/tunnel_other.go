//go:build !linux

package podnet

import "errors"

func syncTunnel(peer, []peer) (mtu int, err error) { return 0, errors.ErrUnsupported }
