package manifest

import (
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// step is a key of a mapping, or else a position in a list.
type step struct {
	key   *yaml.Node
	index int
}

// locate returns the path of the free-form value that is being read. There may be a million
// such values, so a path is built only for one that is refused.
func (w *walker) locate(path string) string {
	for _, s := range w.trail {
		if s.key != nil {
			path = join(path, fmt.Sprintf("%.200s", s.key.Value))
		} else {
			path = fmt.Sprintf("%s[%d]", path, s.index)
		}
	}
	return path
}

// freeForm reads a value that no schema describes. Nulls and empty values are kept.
func (w *walker) freeForm(written *yaml.Node, path string, depth int) value {
	node := resolve(written)
	if !w.enter(node, path, depth) || node.Tag == "!!null" {
		return nil
	}
	below := func(s step, child *yaml.Node) value {
		w.trail = append(w.trail, s)
		converted := w.freeForm(child, path, depth+1)
		w.trail = w.trail[:len(w.trail)-1]
		return converted
	}
	switch node.Kind {
	case yaml.MappingNode:
		all := w.entries(node, path, depth)
		object := make(map[string]value, len(all))
		for _, e := range all {
			object[e.key.Value] = below(step{key: e.key}, e.value)
		}
		return object
	case yaml.SequenceNode:
		items := make([]value, len(node.Content))
		for i, item := range node.Content {
			items[i] = below(step{index: i}, item)
		}
		return items
	}
	return w.freeScalar(written, path)
}

// freeScalar gives a scalar the type that YAML gives it. A number that is not written in decimal stays text.
func (w *walker) freeScalar(written *yaml.Node, path string) value {
	node := resolve(written)
	if hasForeignTag(node) {
		w.refuse(written, path, foreignTag)
		return nil
	}
	tag := node.ShortTag()
	if tag == "!!int" || tag == "!!float" {
		number, err := parseNumber(node.Value)
		if errors.Is(err, errNotStored) {
			w.refuse(written, path, err.Error())
		}
		if err == nil {
			return number
		}
	}
	// To Helm, an unquoted no or off is false. As text, a template would take it for true.
	mayBeBool := tag == "!!bool" || w.inValues && node.Style == 0
	if truth, isBool := booleans[strings.ToLower(node.Value)]; isBool && mayBeBool {
		return truth
	}
	return node.Value
}
