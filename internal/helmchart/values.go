package helmchart

import (
	"bytes"
	"errors"
	"io"

	"go.yaml.in/yaml/v3"

	"slipway.dev/slipway/internal/textfile"
)

// Texts lists the strings in a values file, which an error might quote. It reports whether the file is one.
func Texts(file []byte) (texts []string, ok bool) {
	text, err := textfile.Decode(file)
	if err != nil {
		return nil, false
	}
	var gather func(*yaml.Node)
	gather = func(node *yaml.Node) {
		if node.Kind == yaml.ScalarNode && node.Tag == "!!str" {
			texts = append(texts, node.Value)
		}
		for i, child := range node.Content {
			if node.Kind != yaml.MappingNode || i%2 == 1 {
				gather(child)
			}
		}
	}
	for documents := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := documents.Decode(&document); err != nil {
			return texts, errors.Is(err, io.EOF)
		}
		if top := document.Content[0]; top.Kind != yaml.MappingNode && top.Tag != "!!null" {
			return nil, false
		}
		gather(&document)
	}
}
