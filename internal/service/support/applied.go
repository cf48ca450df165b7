package support

import (
	"slices"

	"slipway.dev/slipway/pkg/drivers"
)

// LearnConfiguration remembers the content of a configuration that nodes have been given. It may be older than the
// spec, and it has the files and variables that come from ConfigMaps.
func (f *Filter) LearnConfiguration(config drivers.Configuration) {
	d := description{values: map[string]string{}, withheld: &f.withheld}
	files := slices.Clone(config.Files)
	d.add("", "components", encode(config.Components))
	for _, group := range config.Groups {
		files = append(files, group.Files...)
		d.add("", "components", encode(group.Components))
	}
	for _, file := range files {
		f.withheld.AddText(string(file.Content))
	}
	f.withheld.AddJSON(config.DriverConfig)
}
