package remedy

import v1 "slipway.dev/slipway/pkg/apis/v1"

// DeleteMachine returns the command that deletes a Machine, with any flags.
func DeleteMachine(namespace, machine string, flags ...string) string {
	return Command(namespace, append([]string{"delete", "machine", machine}, flags...)...)
}

// DrainBlocked returns the wait for a drain whose pods cannot be evicted. ifSkipped says what skipping the drain does to them.
func DrainBlocked(namespace, machine, message, ifSkipped string) v1.Wait {
	return v1.Wait{
		Reason:  "DrainBlocked",
		Machine: machine,
		Message: message,
		Remedy:  "Let the pods be evicted, or skip the drain, which " + ifSkipped + ".",
		Command: Kubectl(namespace, "annotate", "machines.slipway.dev", machine, v1.AnnotationExcludeDrain+"=true"),
	}
}

// LifecycleHook returns the wait for a hook on a Machine.
func LifecycleHook(machine, message string) v1.Wait {
	return v1.Wait{
		Reason:  "LifecycleHook",
		Machine: machine,
		Message: message,
		Remedy:  "Have the hook's owner finish, or remove the hook from the Machine's spec.lifecycleHooks.",
	}
}
