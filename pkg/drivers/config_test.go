package drivers

import (
	"errors"
	"strings"
	"testing"
	"time"
)

type exampleConfig struct {
	Image string        `json:"image"`
	Disk  int64         `json:"diskBytes"`
	Delay time.Duration `json:"delay"`
}

func TestAConfigIsDecodedAsPeopleWriteIt(t *testing.T) {
	for text, want := range map[string]exampleConfig{
		``:                                {Image: "default"},
		`null`:                            {Image: "default"},
		`{"delay": "2s"}`:                 {Image: "default", Delay: 2 * time.Second},
		`{"image": 22.04}`:                {Image: "22.04"},
		`{"image": true}`:                 {Image: "true"},
		`{"diskBytes": 9007199254740993}`: {Image: "default", Disk: 9007199254740993},
	} {
		got := exampleConfig{Image: "default"}
		if err := DecodeConfig([]byte(text), &got); err != nil || got != want {
			t.Errorf("%s gives %+v: %v", text, got, err)
		}
	}
}

func TestABadConfigIsInvalidAndNamesItsField(t *testing.T) {
	for text, want := range map[string]string{
		`[]`:                 "config must be a mapping",
		`{"Image": "x"}`:     "invalid keys: Image",
		`{"delay": 2}`:       "'delay': 2 needs a unit",
		`{"diskBytes": 1.5}`: "diskBytes",
		`{"image": ["x"]}`:   "'image'",
	} {
		err := DecodeConfig([]byte(text), &exampleConfig{})
		if !errors.Is(err, ErrInvalidConfig) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s: want %q on one line: %v", text, want, err)
		}
	}
}
