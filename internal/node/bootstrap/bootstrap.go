// Package bootstrap converts cloud-config and Ignition to the steps that an agent runs before its node joins.
// Anything that it does not support is rejected with an error that names it.
package bootstrap

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strings"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/text/yamltree"
)

// maxFileBytes limits the total size of all files after decompression.
const maxFileBytes = 16 << 20

var otherUserData = regexp.MustCompile(`^(#!|## *template|#include|#cloud-boothook|#cloud-config-|#part-handler|Content-Type:)`)

// Parse reads the keys value and format of a Secret. Without a format, a document with an ignition key is Ignition,
// and anything else is cloud-config.
func Parse(secret map[string][]byte) ([]agentapi.BootstrapStep, error) {
	text, err := yamltree.Load(bytes.NewReader(secret["value"]))
	if err != nil {
		return nil, fmt.Errorf("value: %w", err)
	}
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, errors.New("the key value is missing or empty")
	}
	format, read := strings.TrimSpace(string(secret["format"])), (*reader).cloudConfig
	file := yamltree.Parse("value", text)
	switch {
	case format != "" && format != "cloud-config" && format != "ignition":
		return nil, fmt.Errorf("format: %.40q is not cloud-config or ignition", format)
	case otherUserData.Match(text):
		return nil, errors.New("value: a script, a template, an include or an archive is not supported; write #cloud-config with runcmd")
	case file.Err() != nil:
		return nil, file.Err()
	case len(file.Documents) == 0:
		return nil, nil
	case len(file.Documents) > 1:
		return nil, errors.New("value: it holds more than one YAML document")
	case format == "ignition", format == "" && file.Documents[0].Get("ignition") != nil:
		read = (*reader).ignition
	}
	r := &reader{room: maxFileBytes}
	read(r, file.Documents[0])
	return r.steps, file.Err()
}

type reader struct {
	steps []agentapi.BootstrapStep
	room  int
}

// path reads the required absolute path of a file or directory.
func path(entry *yamltree.Node) string {
	text := entry.Get("path").Text()
	if !filepath.IsAbs(text) || strings.ContainsRune(text, 0) {
		entry.Refuse("needs an absolute path")
	}
	return filepath.Clean(text)
}

func unbase64(at *yamltree.Node, text string) []byte {
	content, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.Join(strings.Fields(text), ""), "="))
	if err != nil {
		at.Refuse("is not base64")
	}
	return content
}

func (r *reader) gunzip(at *yamltree.Node, packed []byte) (content []byte) {
	unpacked, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil {
		content, err = io.ReadAll(io.LimitReader(unpacked, int64(r.room)+1))
	}
	if err != nil {
		at.Refuse("is not valid gzip data")
	}
	r.room -= len(content)
	if r.room < 0 {
		at.Refuse(fmt.Sprintf("takes the files past the limit of %d MiB", maxFileBytes>>20))
	}
	return content
}
