package helm

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"go.yaml.in/yaml/v3"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"slipway.dev/slipway/internal/text/textfile"
	"slipway.dev/slipway/internal/text/yamltree"
)

// loadValues reads a values file as Helm does, but keeps the digits of integers that Helm would round.
func loadValues(file []byte) (map[string]value, error) {
	text, err := yamltree.Load(bytes.NewReader(file))
	if err != nil {
		return nil, err
	}
	values := map[string]value{}
	documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(append(text, '\n'))))
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return values, nil
		}
		more := map[string]value{}
		if err == nil {
			err = utilyaml.Unmarshal(document, &more)
		}
		if err != nil {
			return nil, err
		}
		useFloats(more)
		values = loader.MergeMaps(values, more)
	}
}

// value is a JSON value.
type value = any

// useFloats converts to float64 each integer that fits exactly, because that is the type that templates get from Helm.
func useFloats(v value) value {
	switch v := v.(type) {
	case map[string]value:
		for key, inner := range v {
			v[key] = useFloats(inner)
		}
	case []value:
		for i, inner := range v {
			v[i] = useFloats(inner)
		}
	case int64:
		if -1<<53 < v && v < 1<<53 {
			return float64(v)
		}
	}
	return v
}

// ValueStrings lists the string values in a values file, which an error might quote. ok is false if it is not a values file.
func ValueStrings(file []byte) (texts []string, ok bool) {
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
	documents := yaml.NewDecoder(bytes.NewReader(text))
	for {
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
