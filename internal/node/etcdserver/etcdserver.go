// Package etcdserver runs etcd from its Go library, so that the Slipway binary
// is also the etcd of a node and of the embedded management plane.
package etcdserver

import "go.etcd.io/etcd/server/v3/etcdmain"

// Main runs etcd with etcd's own flags, which is all that args holds. It takes
// over the process: it handles signals, and exits when etcd ends.
func Main(args []string) {
	etcdmain.Main(append([]string{"etcd"}, args...))
}
