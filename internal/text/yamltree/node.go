package yamltree

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Refuse records a problem with the value.
func (n *Node) Refuse(cause string) { n.file.Refuse(n.Line, n.Path, cause) }

// IsList reports whether the value is a list.
func (n *Node) IsList() bool { return n != nil && n.kind == yaml.SequenceNode }

// IsMapping reports whether the value is a mapping.
func (n *Node) IsMapping() bool { return n != nil && n.kind == yaml.MappingNode }

// IsNumber reports whether the value is an unquoted integer.
func (n *Node) IsNumber() bool { return n != nil && n.tag == "!!int" }

// Blank reports whether the value is null, an empty string, or a list or mapping that holds only blank values.
func (n *Node) Blank() bool {
	return n == nil || n.tag == "!!null" || n.text == "" && !slices.ContainsFunc(n.children, func(c *Node) bool { return !c.Blank() })
}

// Zero is like Blank, but also accepts false and 0, which tools write for unset fields.
func (n *Node) Zero() bool {
	if n.Blank() || n.tag == "!!bool" && strings.EqualFold(n.text, "false") || n.tag == "!!int" && n.text == "0" {
		return true
	}
	return n.text == "" && !slices.ContainsFunc(n.children, func(c *Node) bool { return !c.Zero() })
}

func (n *Node) is(kind yaml.Kind, what string) bool {
	if n != nil && n.kind != kind && !n.Blank() {
		n.Refuse("must be " + what)
	}
	return n != nil && n.kind == kind
}

// Entries returns the values of a mapping.
func (n *Node) Entries() []*Node {
	if !n.is(yaml.MappingNode, "a mapping") {
		return nil
	}
	return n.children
}

// Get follows keys down through mappings.
func (n *Node) Get(keys ...string) *Node {
	for _, key := range keys {
		entries := n.Entries()
		i := slices.IndexFunc(entries, func(c *Node) bool { return c.Key == key })
		if i < 0 {
			return nil
		}
		n = entries[i]
	}
	return n
}

// Items returns those values of a list that are not blank.
func (n *Node) Items() []*Node {
	if !n.is(yaml.SequenceNode, "a list") {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(n.children), (*Node).Blank)
}

// Texts reads a list of scalars, including the empty ones.
func (n *Node) Texts() (texts []string) {
	if n.is(yaml.SequenceNode, "a list") {
		for _, item := range n.children {
			texts = append(texts, item.Text())
		}
	}
	return texts
}

// Text reads a scalar as it was written, so that 07 stays 07.
func (n *Node) Text() string {
	if !n.is(yaml.ScalarNode, "a single value") || n.tag == "!!null" {
		return ""
	}
	n.read = true
	if n.tag == "!!bool" {
		return strings.ToLower(n.text)
	}
	return n.text
}

// IsBinary reports whether the value has the tag !!binary, in which case its Text is base64.
func (n *Node) IsBinary() bool { return n != nil && n.tag == "!!binary" }

// Word is Text without surrounding white space.
func (n *Node) Word() string { return strings.TrimSpace(n.Text()) }

// Bool reads true or false, in any of YAML's words for them.
func (n *Node) Bool() bool {
	switch strings.ToLower(n.Word()) {
	case "true", "yes", "y", "on":
		return true
	case "false", "no", "n", "off", "":
	default:
		n.Refuse("must be true or false")
	}
	return false
}

// Int reads a whole number up to a limit, with quotes or without. It is 0 if there is none.
func (n *Node) Int(limit int32) int32 {
	text := strings.TrimSuffix(n.Word(), ".0")
	number, err := strconv.ParseInt(cmp.Or(text, "0"), 10, 32)
	// Some parsers read a leading zero as octal and others as decimal, so it is rejected.
	if err != nil || number < 0 || int32(number) > limit || len(text) > 1 && text[0] == '0' {
		n.Refuse(fmt.Sprintf("must be a whole number up to %d with no leading zero, not %.40q", limit, text))
		return 0
	}
	return int32(number)
}

// Map reads a mapping of scalars. It returns nil for an empty mapping.
func (n *Node) Map() (all map[string]string) {
	for _, entry := range n.Entries() {
		if all == nil {
			all = map[string]string{}
		}
		all[entry.Key] = entry.Text()
	}
	return all
}

// Skip marks the value and everything in it as read.
func (n *Node) Skip() {
	if n != nil {
		n.read = true
	}
}

func (n *Node) touched() bool { return n.read || slices.ContainsFunc(n.children, (*Node).touched) }

// Unread lists the outermost values of which nothing was read, except for blank ones.
func (n *Node) Unread() (unread []*Node) {
	if n == nil || n.read {
		return nil
	}
	for _, child := range n.children {
		if child.touched() {
			unread = append(unread, child.Unread()...)
		} else if !child.Blank() {
			unread = append(unread, child)
		}
	}
	return unread
}

// Walk visits each scalar below the node without marking it as read. It skips any value for which skip returns true.
func (n *Node) Walk(skip func(*Node) bool, visit func(n *Node, text string)) {
	if skip(n) {
		return
	}
	if n.kind == yaml.ScalarNode {
		visit(n, n.text)
	}
	for _, child := range n.children {
		child.Walk(skip, visit)
	}
}

// IsNull reports whether a key has no value, not even an empty string.
func (n *Node) IsNull() bool { return n == nil || n.tag == "!!null" }
