package drivers

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mitchellh/mapstructure"
)

// DecodeConfig fills the struct that out points to from a driver's config, by
// its json tags. A number or boolean may stand for a string, and text such as
// "2s" for a time.Duration. An unknown key is ErrInvalidConfig, as is any
// other error.
func DecodeConfig(config json.RawMessage, out any) error {
	if len(config) == 0 {
		return nil
	}
	var values map[string]any
	text := json.NewDecoder(bytes.NewReader(config))
	text.UseNumber()
	if err := text.Decode(&values); err != nil {
		return InvalidConfig(fmt.Errorf("config must be a mapping: %w", err))
	}
	decoder, err := mapstructure.NewDecoder(&mapstructure.DecoderConfig{
		Result:      out,
		TagName:     "json",
		ErrorUnused: true,
		MatchName:   func(key, field string) bool { return key == field },
		DecodeHook:  mapstructure.DecodeHookFuncType(decodeScalar),
	})
	if err != nil {
		return err
	}
	if err := decoder.Decode(values); err != nil {
		return InvalidConfig(fmt.Errorf("config: %s", oneLine(err)))
	}
	return nil
}

func decodeScalar(_, to reflect.Type, value any) (any, error) {
	switch {
	case to == reflect.TypeFor[time.Duration]():
		text, ok := value.(string)
		if !ok {
			return nil, fmt.Errorf("%v needs a unit, as in 2s", value)
		}
		return time.ParseDuration(text)
	case to.Kind() == reflect.String:
		if b, ok := value.(bool); ok {
			return strconv.FormatBool(b), nil
		}
	}
	return value, nil
}

func oneLine(err error) string {
	if list, ok := errors.AsType[*mapstructure.Error](err); ok {
		return strings.Join(slices.Sorted(slices.Values(list.Errors)), "; ")
	}
	return err.Error()
}
