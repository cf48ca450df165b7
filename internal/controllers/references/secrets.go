package references

import (
	"slices"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// SecretValues returns what a configuration has read from Secrets, which must stay out of status, events and logs. Add-ons are not included.
func SecretValues(config drivers.Configuration) (values, files []string) {
	values = []string{config.Snapshots.Key, config.Snapshots.SecretKey}
	if config.Proxy != nil {
		values = append(values, LoginForms(config.Proxy.Username, config.Proxy.Password)...)
	}
	if config.Authority != nil {
		values = append(values, config.Authority.Key)
	}
	for _, registry := range config.Registries {
		values = append(values, LoginForms(registry.Username, registry.Password)...)
	}
	values = append(values, secretVariables(Components(&config.Components))...)
	files = secretFiles(config.Files)
	for _, group := range config.Groups {
		values = append(values, secretVariables(NodeComponents(&group.Components))...)
		files = append(files, secretFiles(group.Files)...)
	}
	return slices.DeleteFunc(values, func(value string) bool { return value == "" }), files
}

// LoginForms returns a password by itself, and in the form that basic authentication encodes.
func LoginForms(username, password string) []string {
	if password == "" {
		return nil
	}
	return []string{password, username + ":" + password}
}

func secretVariables(components []*v1.Component) (values []string) {
	for _, component := range components {
		for _, variable := range component.Env {
			if FromSecret(variable.ValueFrom) {
				values = append(values, variable.Value)
			}
		}
	}
	return values
}

func secretFiles(files []drivers.File) (contents []string) {
	for _, file := range files {
		if file.Secret {
			contents = append(contents, string(file.Content))
		}
	}
	return contents
}
