package helmchart

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/mod/semver"

	"slipway.dev/slipway/internal/sys/confined"
)

// search looks for one version in a repository's index.
type search struct {
	Index         []byte
	Name, Version string
}

type entry struct {
	Version string   `yaml:"version" json:"version"`
	Digest  string   `yaml:"digest" json:"digest"`
	URLs    []string `yaml:"urls" json:"urls"`
}

type searchResult struct {
	entry
	Problem string
}

// searchIndex runs in a child process, since a tenant chooses the index, and parsing YAML can take any amount of memory.
var searchIndex = confined.Task[search, searchResult]{
	Name: "chart-index",
	Do: func(_ context.Context, s search, _ confined.Parent[searchResult]) searchResult {
		found, err := s.find()
		if err != nil {
			return searchResult{Problem: err.Error()}
		}
		return searchResult{entry: found}
	},
}

func init() { searchIndex.Serve() }

func (s search) find() (entry, error) {
	var index struct {
		Entries map[string][]entry `yaml:"entries" json:"entries"`
	}
	if json.Unmarshal(s.Index, &index) != nil && yaml.Unmarshal(s.Index, &index) != nil || index.Entries == nil {
		return entry{}, errors.New("it is not the index of a chart repository")
	}
	var others []string
	for _, e := range index.Entries[s.Name] {
		if strings.TrimPrefix(e.Version, "v") == strings.TrimPrefix(s.Version, "v") && len(e.URLs) > 0 {
			return e, nil
		}
		if semver.IsValid("v" + strings.TrimPrefix(e.Version, "v")) {
			others = append(others, e.Version)
		}
	}
	if len(others) == 0 {
		return entry{}, fmt.Errorf("it has no chart %s", s.Name)
	}
	return entry{}, fmt.Errorf("it has no version %s of %s, but among others %s", s.Version, s.Name, strings.Join(others[:min(len(others), 3)], ", "))
}
