package manifest

import (
	"errors"
	"math"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const foreignTag = "has a YAML tag; quote a value that starts with !"

func hasForeignTag(node *yaml.Node) bool {
	return !strings.HasPrefix(node.ShortTag(), "!!") || node.ShortTag() == "!!binary"
}

var booleans = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}

var (
	errNotDecimal = errors.New("is not a decimal number")
	errNotStored  = errors.New("is a number that Kubernetes cannot store exactly; quote it")
)

// parseNumber returns an int64 for a whole number that fits one, and else a float64.
func parseNumber(text string) (value, error) {
	digits := strings.TrimLeft(text, "+-")
	// A leading zero makes a number octal to some readers and decimal to others.
	leadingZero := len(digits) > 1 && digits[0] == '0' && digits[1] != '.'
	if leadingZero || strings.Trim(digits, "0123456789.eE+-") != "" {
		return nil, errNotDecimal
	}
	if whole, err := strconv.ParseInt(text, 10, 64); err == nil {
		return whole, nil
	}
	number, err := strconv.ParseFloat(text, 64)
	writtenWhole := !strings.ContainsAny(digits, ".eE")
	switch {
	case err != nil:
		return nil, errNotDecimal
	case writtenWhole && strconv.FormatFloat(math.Abs(number), 'f', -1, 64) != digits:
		return nil, errNotStored
	case number == math.Trunc(number) && math.Abs(number) < 1<<53:
		return int64(number), nil
	}
	return number, nil
}

// typedScalar reads a scalar as the type that a schema asks for, and reports whether it is one.
func typedScalar(node *yaml.Node, schema *props) (value, bool) {
	truth, isBool := booleans[strings.ToLower(node.Value)]
	switch {
	case schema.Type == "boolean":
		return truth, isBool
	case schema.Type == "string" && node.ShortTag() == "!!bool":
		return strconv.FormatBool(truth), true
	case schema.Type == "string":
		return node.Value, true
	}
	number, err := parseNumber(node.Value)
	_, isWhole := number.(int64)
	switch {
	case schema.Type == "number":
		return number, err == nil
	case schema.Type == "integer", schema.XIntOrString && isWhole:
		return number, isWhole
	}
	return node.Value, schema.XIntOrString
}
