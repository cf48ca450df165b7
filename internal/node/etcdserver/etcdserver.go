// Package etcdserver runs etcd from its Go library, so that the Slipway binary
// is also the etcd of a node and of the embedded management plane.
package etcdserver

import "go.etcd.io/etcd/server/v3/etcdmain"

// Main runs etcd. args holds only etcd's own flags. Main takes over the process: it handles signals, and exits when etcd stops.
func Main(args []string) {
	etcdmain.Main(append([]string{"etcd"}, args...))
}
