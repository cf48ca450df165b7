package jsonhash

import "testing"

// The expected values are what the first release computes. They must never be updated.
func TestStoredDigestsNeverChange(t *testing.T) {
	value := struct {
		Z string         `json:"z"`
		A map[string]int `json:"a,omitempty"`
		B []byte
	}{"<a&b> é", map[string]int{"y": 1, "x": 2}, []byte{1}}
	for _, c := range []struct{ name, got, want string }{
		{"spec hash", Keyed([]byte("salt"), value).Hex(8), "95bc58957c14d68f"},
		{"spec hash without a key", Keyed(nil, value).Hex(8), "9cabfc4cc7122170"},
		{"engine state", Of(value).Hex(12), "1d74b47aac5c03d617be2528"},
		{"nil", Of([]string(nil)).Hex(12), "38e0b9de817f645c4bec37c0"},
		{"template hash", Of(value).Hex(4), "1d74b47a"},
		{"node config hash", Of(value).String(), "1d74b47aac5c03d617be2528099df303fde783edc342534f6ee93f654267f66f"},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, c.got, c.want)
		}
	}
}
