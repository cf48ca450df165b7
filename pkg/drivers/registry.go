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
}

// NewRegistry returns an empty Registry.
func NewRegistry() *Registry {
	return &Registry{engines: map[string]Engine{}, machines: map[string]MachineDriver{}}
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

// Engine returns an engine, or an error that lists the known ones.
func (r *Registry) Engine(name string) (Engine, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if e, ok := r.engines[name]; ok {
		return e, nil
	}
	return nil, unknown("engine", name, slices.Sorted(maps.Keys(r.engines)))
}

// MachineDriver returns a machine driver, or an error that lists the known ones.
func (r *Registry) MachineDriver(name string) (MachineDriver, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if d, ok := r.machines[name]; ok {
		return d, nil
	}
	return nil, unknown("machine", name, slices.Sorted(maps.Keys(r.machines)))
}

// Engines describes the engines, sorted by name.
func (r *Registry) Engines() []Info {
	r.mu.RLock()
	defer r.mu.RUnlock()
	infos := make([]Info, 0, len(r.engines))
	for _, name := range slices.Sorted(maps.Keys(r.engines)) {
		infos = append(infos, r.engines[name].Info())
	}
	return infos
}

// MachineDrivers describes the machine drivers, sorted by name.
func (r *Registry) MachineDrivers() []Info {
	r.mu.RLock()
	defer r.mu.RUnlock()
	infos := make([]Info, 0, len(r.machines))
	for _, name := range slices.Sorted(maps.Keys(r.machines)) {
		infos = append(infos, r.machines[name].Info())
	}
	return infos
}

func unknown(kind, name string, known []string) error {
	return fmt.Errorf("unknown %s driver %q; this server has %s", kind, name, strings.Join(known, ", "))
}
