// Package remedy writes the commands that Slipway suggests, so that they work when they are pasted into a shell.
package remedy

import "github.com/kballard/go-shellquote"

// Command returns a slipway command for a namespace.
func Command(namespace string, args ...string) string {
	return inNamespace("slipway", namespace, args)
}

// Kubectl returns a kubectl command for a namespace of the management cluster.
func Kubectl(namespace string, args ...string) string {
	return inNamespace("kubectl", namespace, args)
}

func inNamespace(binary, namespace string, args []string) string {
	words := append([]string{binary}, args...)
	return shellquote.Join(append(words, "-n", namespace)...)
}
