package pluginwire

import (
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// prose names the fields that hold text for people.
var prose = []protoreflect.Name{"message", "waiting_for", "problem", "warning", "warnings", "reason", "remedy", "command", "log"}

// Mask passes all text for people in a reply through hide.
func Mask(reply protoreflect.Message, hide func(string) string) {
	reply.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		one := func(of protoreflect.FieldDescriptor, v protoreflect.Value) protoreflect.Value {
			if of.Message() != nil {
				Mask(v.Message(), hide)
			} else if slices.Contains(prose, of.Name()) {
				return protoreflect.ValueOfString(hide(v.String()))
			}
			return v
		}
		switch {
		case field.IsMap():
			value.Map().Range(func(_ protoreflect.MapKey, v protoreflect.Value) bool { return one(field.MapValue(), v).IsValid() })
		case field.IsList():
			for i := range min(value.List().Len(), maxItems) {
				value.List().Set(i, one(field, value.List().Get(i)))
			}
		default:
			reply.Set(field, one(field, value))
		}
		return true
	})
}
