package kontainer

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	pb "slipway.dev/slipway/internal/drivers/kontainer/kontainerpb"
	"slipway.dev/slipway/internal/drivers/pluginproc"
	"slipway.dev/slipway/pkg/drivers"
)

// given are the options that come from the Cluster itself.
var given = []string{"name", "displayName", "driverName"}

type schema struct {
	Type                 string              `json:"type"`
	AdditionalProperties bool                `json:"additionalProperties"`
	Properties           map[string]property `json:"properties"`
}

type property struct {
	Type        string          `json:"type"`
	Description string          `json:"description,omitempty"`
	Default     json.RawMessage `json:"default,omitempty"`
	Items       *property       `json:"items,omitempty"`
	WriteOnly   bool            `json:"writeOnly,omitempty"`
}

// Describe asks a driver for its flags, and returns them as a schema.
func Describe(ctx context.Context, program pluginproc.Program) (info drivers.Info, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*startTimeout)
	defer cancel()
	all := schema{Type: "object", Properties: map[string]property{}}
	err = with(ctx, Turn{Program: program}, nil, func(ctx context.Context, driver pb.DriverClient) error {
		create, err := driver.GetDriverCreateOptions(ctx, &pb.Nothing{})
		if err != nil {
			return fmt.Errorf("it did not list its options: %w", plain(err))
		}
		// Not every driver has these.
		update, _ := driver.GetDriverUpdateOptions(ctx, &pb.Nothing{})
		for _, flags := range []*pb.Flags{update, create} {
			for name, flag := range flags.GetByName() {
				if name = camel(name); !slices.Contains(given, name) {
					next := propertyOf(flag, flags == create)
					next.WriteOnly = next.WriteOnly || all.Properties[name].WriteOnly
					all.Properties[name] = next
				}
			}
		}
		return nil
	})
	if err != nil {
		return info, err
	}
	text, err := json.Marshal(all)
	if len(text) > 256<<10 {
		return info, fmt.Errorf("its options take %d KiB, and the limit is 256", len(text)>>10)
	}
	return drivers.Info{
		Description: "A cluster driver that was written for Rancher.", ConfigSchema: text,
		VersionInConfig: true, Features: []drivers.Feature{drivers.FeatureNone},
	}, err
}

func camel(kebab string) string {
	parts := strings.Split(kebab, "-")
	for i, part := range parts {
		if i > 0 && part != "" {
			parts[i] = strings.ToUpper(part[:1]) + part[1:]
		}
	}
	return strings.Join(parts, "")
}

func propertyOf(flag *pb.Flag, withDefault bool) property {
	p, preset, text := property{Type: "string", Description: flag.GetHelp(), WriteOnly: flag.GetSecret()}, flag.GetPreset(), flag.GetText()
	// A flag of a pointer type has no default.
	switch flag.GetKind() {
	case "bool", "boolPtr":
		if p.Type = "boolean"; preset.GetTruth() || text == "true" {
			p.Default = json.RawMessage("true")
		}
	case "int", "intPtr":
		number, _ := strconv.ParseInt(text, 10, 64)
		if p.Type, number = "integer", cmp.Or(preset.GetNumber(), number); number != 0 {
			p.Default = strconv.AppendInt(nil, number, 10)
		}
	case "stringSlice":
		if p.Type, p.Items = "array", (&property{Type: "string"}); len(preset.GetList().GetItems()) > 0 {
			p.Default, _ = json.Marshal(preset.GetList().GetItems())
		}
	default:
		if text = cmp.Or(preset.GetText(), text); text != "" {
			p.Default, _ = json.Marshal(text)
		}
	}
	if !withDefault || p.WriteOnly {
		p.Default = nil
	}
	return p
}

// options returns what the spec and its credential ask for, with the flags' defaults.
func (s schema) options(name string, r drivers.Request) (*pb.Options, error) {
	var config map[string]json.RawMessage
	if len(r.Config.DriverConfig) > 0 {
		if err := json.Unmarshal(r.Config.DriverConfig, &config); err != nil {
			return nil, drivers.InvalidConfig(fmt.Errorf("config must be a mapping: %w", err))
		}
	}
	o := newOptions()
	// Drivers name their resources by either of these and adopt any that have the name, so a tenant must not be able to choose it.
	sum := sha256.Sum256([]byte(r.Cluster.Namespace + "/" + r.Cluster.ID))
	unique := fmt.Sprintf("%s-%x", r.Cluster.Name, sum[:6])
	o.Texts["name"], o.Texts["displayName"], o.Texts["driverName"] = unique, unique, name
	for _, key := range slices.Sorted(maps.Keys(s.Properties)) {
		p := s.Properties[key]
		value, set := config[key]
		if secret, ok := r.Credential[key]; ok && p.Type == "string" && !set {
			o.Texts[key] = strings.TrimRight(string(secret), "\r\n")
			continue
		}
		if !set {
			value = p.Default
		}
		if value == nil {
			continue
		}
		if err := put(o, key, p.Type, value); err != nil {
			return nil, err
		}
	}
	return o, nil
}

func newOptions() *pb.Options {
	return &pb.Options{Truths: map[string]bool{}, Texts: map[string]string{}, Numbers: map[string]int64{}, Lists: map[string]*pb.Texts{}}
}

func decode[T any](key string, value json.RawMessage) (T, error) {
	var holder map[string]T
	err := drivers.DecodeConfig(fmt.Appendf(nil, "{%q:%s}", key, value), &holder)
	return holder[key], err
}

func put(o *pb.Options, key, kind string, value json.RawMessage) (err error) {
	switch kind {
	case "boolean":
		o.Truths[key], err = decode[bool](key, value)
	case "integer":
		o.Numbers[key], err = decode[int64](key, value)
	case "array":
		o.Lists[key] = &pb.Texts{}
		o.Lists[key].Items, err = decode[[]string](key, value)
	default:
		o.Texts[key], err = decode[string](key, value)
	}
	return err
}

// withRecord overrides the options with a driver's metadata, as Rancher does. For an update, the JSON under "state" fills the gaps instead.
func withRecord(asked *pb.Options, record *pb.Record, update bool) *pb.Options {
	o := &pb.Options{Truths: maps.Clone(asked.Truths), Texts: maps.Clone(asked.Texts), Numbers: maps.Clone(asked.Numbers), Lists: maps.Clone(asked.Lists)}
	for key, value := range record.GetMetadata() {
		if key != "state" || !update {
			o.Texts[key] = value
		}
	}
	var state map[string]any
	if update && json.Unmarshal([]byte(record.GetMetadata()["state"]), &state) == nil {
		fill(o, state)
	}
	return o
}

func fill(o *pb.Options, state map[string]any) {
	for _, key := range slices.Sorted(maps.Keys(state)) {
		switch value := state[key].(type) {
		case bool:
			keep(o.Truths, key, value)
		case string:
			keep(o.Texts, key, value)
		case float64:
			keep(o.Numbers, key, int64(value))
		case []any:
			list := &pb.Texts{}
			for _, item := range value {
				if text, ok := item.(string); ok {
					list.Items = append(list.Items, text)
				}
			}
			if len(list.Items) > 0 {
				keep(o.Lists, key, list)
			}
		case map[string]any:
			if key != "labels" {
				fill(o, value)
				continue
			}
			list := &pb.Texts{}
			for _, name := range slices.Sorted(maps.Keys(value)) {
				list.Items = append(list.Items, fmt.Sprint(name, "=", value[name]))
			}
			keep(o.Lists, key, list)
		}
	}
}

func keep[T any](options map[string]T, key string, value T) {
	if _, set := options[key]; !set {
		options[key] = value
	}
}
