// Package charts embeds the files of the Helm chart that the server installs
// itself where there is no chart, so that both ways have one source.
package charts

import "embed"

// Definitions holds the CustomResourceDefinitions, in DefinitionsDir.
//
//go:embed slipway/files/crds/*.yaml
var Definitions embed.FS

// DefinitionsDir is the directory within Definitions.
const DefinitionsDir = "slipway/files/crds"

// Revision is a number that rises in each release that adds a field. An older server leaves
// a newer definition alone, since its own would have the API server drop those fields.
//
//go:embed slipway/files/definition-revision
var Revision string

// Policies holds the admission policies, as YAML documents.
//
//go:embed slipway/files/policies.yaml
var Policies string
