package console

import (
	"fmt"
	"os"
	"strings"

	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/text/yamltree"
)

// Load reads a file, or standard input for -.
func (c *Console) Load(path string) (name string, text []byte, err error) {
	name, content := "standard input", c.Stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return "", nil, err
		}
		defer func() { _ = file.Close() }()
		name, content = path, file
	}
	if text, err = yamltree.Load(content); err != nil {
		err = fmt.Errorf("%s: %w", name, err)
	}
	return name, text, err
}

// ReadValue reads a small text file, and trims the white space around its content.
func ReadValue(name string) (string, error) {
	file, err := os.Open(name)
	if err != nil {
		return "", exit.Usage(err)
	}
	defer func() { _ = file.Close() }()
	text, err := yamltree.Load(file)
	if err != nil {
		return "", exit.Usage(fmt.Errorf("%s: %w", name, err))
	}
	return strings.TrimSpace(string(text)), nil
}
