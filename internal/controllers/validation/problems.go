package validation

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

// problems collects errors. An error omits the field's value, which may be long or secret, unless its message quotes it.
type problems struct {
	list field.ErrorList
	// walked counts the steps taken through drivers' schemas.
	walked int
}

func (p *problems) add(path *field.Path, cause string) {
	p.list = append(p.list, field.Invalid(path, field.OmitValueType{}, cause))
}

func (p *problems) addAll(path *field.Path, value string, causes []string) {
	if len(causes) > 0 {
		p.add(path, fmt.Sprintf("%q is not valid: %s", value, causes[0]))
	}
}

func (p *problems) sorted() field.ErrorList {
	slices.SortStableFunc(p.list, func(a, b *field.Error) int { return strings.Compare(a.Field, b.Field) })
	return p.list
}

// Text puts errors on one line.
func Text(list field.ErrorList) string {
	text := ""
	for i, problem := range list {
		if i > 0 {
			text += "; "
		}
		if i == 5 {
			return text + fmt.Sprintf("and %d more", len(list)-i)
		}
		text += problem.Field + ": " + problem.Detail
	}
	return text
}

// Error is the refusal of a spec, with the fields that are at fault.
type Error struct{ Problems field.ErrorList }

func (e Error) Error() string { return Text(e.Problems) }
