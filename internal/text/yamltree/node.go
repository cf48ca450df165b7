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

// IsList is true of a list.
func (n *Node) IsList() bool { return n != nil && n.kind == yaml.SequenceNode }

// IsMapping is true of a mapping.
func (n *Node) IsMapping() bool { return n != nil && n.kind == yaml.MappingNode }

// IsNumber is true of a whole number without quotes.
func (n *Node) IsNumber() bool { return n != nil && n.tag == "!!int" }

// Blank is true of null, of empty text, and of a list or mapping with nothing but those.
func (n *Node) Blank() bool {
	return n == nil || n.tag == "!!null" || n.text == "" && !slices.ContainsFunc(n.children, func(c *Node) bool { return !c.Blank() })
}

// Zero is like Blank, and also passes false and 0, which programs write for what is not set.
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

// Texts reads a list of single values, with the empty ones.
func (n *Node) Texts() (texts []string) {
	if n.is(yaml.SequenceNode, "a list") {
		for _, item := range n.children {
			texts = append(texts, item.Text())
		}
	}
	return texts
}

// Text reads a single value as it was written, so that 07 stays 07.
func (n *Node) Text() string {
	if !n.is(yaml.ScalarNode, "a single value") || n.tag == "!!null" {
		return ""
	}
	if n.read = true; n.tag == "!!bool" {
		return strings.ToLower(n.text)
	}
	return n.text
}

// IsBinary is true of a value with the tag !!binary, whose Text is base64.
func (n *Node) IsBinary() bool { return n != nil && n.tag == "!!binary" }

// Word is Text without the space around it.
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
	// A leading zero makes a number octal to some readers and decimal to others.
	if err != nil || number < 0 || int32(number) > limit || len(text) > 1 && text[0] == '0' {
		n.Refuse(fmt.Sprintf("must be a whole number up to %d with no leading zero, not %.40q", limit, text))
		return 0
	}
	return int32(number)
}

// Map reads a mapping of single values. It is nil if that is empty.
func (n *Node) Map() (all map[string]string) {
	for _, entry := range n.Entries() {
		if all == nil {
			all = map[string]string{}
		}
		all[entry.Key] = entry.Text()
	}
	return all
}

// Skip counts the value, with all that is in it, as read.
func (n *Node) Skip() {
	if n != nil {
		n.read = true
	}
}

func (n *Node) touched() bool { return n.read || slices.ContainsFunc(n.children, (*Node).touched) }

// Unread lists the outermost values of which nothing was read, less the blank ones.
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

// Walk visits each single value below the node, and counts none as read. It does not go into a value that skip is true of.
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

// IsNull is true of a key that has no value, not even empty text.
func (n *Node) IsNull() bool { return n == nil || n.tag == "!!null" }
