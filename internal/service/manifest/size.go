package manifest

import (
	"bytes"

	"go.yaml.in/yaml/v3"

	"slipway.dev/slipway/internal/text/yamltree"
)

// Size says how much there is to read in some YAML or JSON. The memory that reading takes is proportional to it.
type Size struct {
	Values, Bytes int
}

// Plus returns the size of both.
func (s Size) Plus(other Size) Size {
	return Size{Values: s.Values + other.Values, Bytes: s.Bytes + other.Bytes}
}

// Estimate sizes a text without parsing it, by counting the characters that can start or separate values.
// Each accounts for at most a key and its value. Those within strings are counted too.
func Estimate(text []byte) Size {
	size := Size{Bytes: len(text)}
	for i, character := range text {
		switch character {
		case ',', ':', '[', '{', '?', '#':
			size.Values++
		case '-':
			insideWord := i+1 < len(text) && '!' <= text[i+1] && text[i+1] <= '~'
			if !insideWord {
				size.Values++
			}
		}
	}
	return size
}

// Expansion returns what writing out its aliases adds to a text, up to where a Reader refuses it.
// It may parse the text, which takes the memory that Estimate stands for.
func Expansion(raw []byte) (added Size) {
	if !bytes.ContainsRune(raw, '&') || !bytes.ContainsRune(raw, '*') {
		return added
	}
	text, err := yamltree.Load(bytes.NewReader(raw))
	if err != nil {
		return added
	}
	var visit func(node *yaml.Node, copied bool, depth int)
	visit = func(node *yaml.Node, copied bool, depth int) {
		if added.Values > maxValues || added.Bytes > maxExpandedBytes || depth > 2*maxDepth {
			return
		}
		copied = copied || node.Kind == yaml.AliasNode
		node = resolve(node)
		if copied {
			added = added.Plus(Size{Values: 1, Bytes: len(node.Value)})
		}
		for _, child := range node.Content {
			visit(child, copied, depth+1)
		}
	}
	for stream := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var root yaml.Node
		if stream.Decode(&root) != nil {
			return added
		}
		visit(&root, false, 0)
	}
}
