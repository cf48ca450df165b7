package drivers

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// Registry holds drivers by name.
type Registry struct {
	mu       sync.RWMutex
	engines  map[string]Engine
	machines map[string]MachineDriver
	awaited  map[string]string
	off      []string
}

// NewRegistry returns an empty Registry.
func NewRegistry() *Registry {
	return &Registry{engines: map[string]Engine{}, machines: map[string]MachineDriver{}, awaited: map[string]string{}}
}

// AddEngine adds an engine, in place of any with its name.
func (r *Registry) AddEngine(e Engine) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.engines[e.Info().Name] = e
}

// AddMachineDriver adds a machine driver, in place of any with its name.
func (r *Registry) AddMachineDriver(d MachineDriver) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.machines[d.Info().Name] = d
}

// Replace makes the given drivers those of a name, in one step. Either may be nil.
func (r *Registry) Replace(name string, engine Engine, machine MachineDriver) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.engines, name)
	delete(r.machines, name)
	delete(r.awaited, name)
	if engine != nil {
		r.engines[name] = engine
	}
	if machine != nil {
		r.machines[name] = machine
	}
}

// Await records that a plugin of this name is registered but has not described itself yet, and why.
func (r *Registry) Await(name, cause string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.awaited[name] = cause
}

// Awaited returns the cause that Await has recorded for a name.
func (r *Registry) Awaited(name string) (cause string, ok bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	cause, ok = r.awaited[name]
	return cause, ok
}

// MarkOff records that a driver is absent because it has been switched off.
func (r *Registry) MarkOff(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.off = append(r.off, name)
}

// Off reports whether a driver is switched off.
func (r *Registry) Off(name string) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Contains(r.off, name)
}

// Engine returns an engine, or an error that lists the known ones.
func (r *Registry) Engine(name string) (Engine, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if e, ok := r.engines[name]; ok {
		return e, nil
	}
	return nil, r.unknown("engine", name, slices.Sorted(maps.Keys(r.engines)))
}

// MachineDriver returns a machine driver, or an error that lists the known ones.
func (r *Registry) MachineDriver(name string) (MachineDriver, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if d, ok := r.machines[name]; ok {
		return d, nil
	}
	return nil, r.unknown("machine", name, slices.Sorted(maps.Keys(r.machines)))
}

// Engines describes the engines, sorted by name.
func (r *Registry) Engines() []Info {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return describe(r.engines)
}

// MachineDrivers describes the machine drivers, sorted by name.
func (r *Registry) MachineDrivers() []Info {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return describe(r.machines)
}

func describe[D Driver](byName map[string]D) []Info {
	infos := make([]Info, 0, len(byName))
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		infos = append(infos, byName[name].Info())
	}
	return infos
}

func (r *Registry) unknown(kind, name string, known []string) error {
	if cause, ok := r.awaited[name]; ok {
		return fmt.Errorf("driver %q is not ready: %s", name, cause)
	}
	if slices.Contains(r.off, name) {
		return fmt.Errorf("driver %q is switched off on this server, which leaves its clusters as they are; "+
			"an administrator can switch it on with `slipway serve --enable-driver %[1]s`, or with drivers.%[1]s in the chart", name)
	}
	return fmt.Errorf("unknown %s driver %q; this server has %s", kind, name, strings.Join(known, ", "))
}
