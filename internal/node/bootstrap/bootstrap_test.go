package bootstrap

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

func describe(format, value string) string {
	steps, err := Parse(map[string][]byte{"format": []byte(format), "value": []byte(value)})
	if err != nil {
		return err.Error()
	}
	var lines []string
	for _, s := range steps {
		if s.Path == "" {
			lines = append(lines, fmt.Sprintf("%s%q%s", s.Only, s.Command, s.Refusal))
		} else {
			lines = append(lines, fmt.Sprintf("%s %o %s %q %t", s.Path, s.Mode, s.Owner, string(s.Content)+s.Link, s.Append))
		}
	}
	return strings.Join(lines, "\n")
}

func zipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return base64.StdEncoding.EncodeToString(packed.Bytes())
}

var cases = map[string]string{
	"\ufeff#cloud-config\r\nruncmd:\r\n- echo $x\r\n- [sleep, 1, '']\r\nbootcmd: [true]": "" +
		"[\"sh\" \"-c\" \"true\"]\n[\"sh\" \"-c\" \"echo $x\"]\n[\"sleep\" \"1\" \"\"]",
	"write_files: [{path: /a, content: aGk=, encoding: b64, permissions: 0600, owner: 'a:b', append: yes}]":      `/a 600 a:b "hi" true`,
	"write_files: [{path: /a, defer: true}, {path: /b, encoding: gzip, content: !!binary " + zipped("hi") + "}]": "/b 644  \"hi\" false\n/a",
	"write_files: [{path: /a, encoding: gz+b64, content: " + zipped(strings.Repeat("x", maxFileBytes+1)) + "}]":  "past the limit",
	"write_files: [{path: /a, permissions: 644}]": "" +
		"value:1: write_files[0].permissions: must be octal and in quotes",
	"write_files: [{path: a}]":                    "needs an absolute path",
	"write_files: [{path: /a, source: {uri: x}}]": "write_files[0].source: is not supported",
	"runcmd: [a]\npackages: [vim]\nssh_pwauth: false": "value:2: packages: is not supported; " +
		"Slipway runs the modules bootcmd, write_files and runcmd\nvalue:3: ssh_pwauth",
	"runcmd:\n- echo a: b": "quote a command",
	"#!/bin/sh\ntrue":      "a script",
	`{"ignition": {"version": "2.3.0"}, "storage": {"files": [{"filesystem": "root", "path": "/a", "mode": 384, ` +
		`"append": true, "user": {"id": 7}, "contents": {"source": "data:,a%20b+c"}}]}, "passwd": {}}`: `/a 600 7: "a b+c" true`,
	`{"ignition": {"version": "3.4.0"}, "storage": {"files": [{"path": "/a", "contents": {"compression": "gzip", ` +
		`"source": "data:;base64,` + zipped("a") + `"}, "append": [{"source": "data:,b"}]}]}}`: `/a 644 : "ab" false`,
	`{"ignition": {"version": "3.4.0"}, "storage": {"files": [{"path": "/a", ` +
		`"contents": {"source": "https://example.com/a"}}]}}`: "nothing is downloaded",
	`{"ignition": {"version": "3.4.0"}, ` +
		`"passwd": {"users": [{"name": "core"}]}}`: "passwd: is not supported",
	`{"ignition": {"version": "3.4.0"}, "systemd": ` +
		`{"units": [{"name": "../a.service", "contents": "x"}]}}`: "needs a name",
	`{"ignition": {"version": "3.4.0"}, "systemd": {"units": [{"name": "a.service", "enabled": true, ` +
		`"contents": "[Service]\nExecStart=/a"}]}}`: "systemd[\"systemctl\" \"enable\" \"--now\" \"a.service\"]\n" +
		"no-systemd[]the host has no systemd",
}

func TestBothFormatsBecomeStepsOrNameWhatCannot(t *testing.T) {
	for value, want := range cases {
		if got := describe("", value); !strings.Contains(got, want) {
			t.Errorf("%.200s\ngave %.300s\nwant %s", value, got, want)
		}
	}
	if got := describe("ignition\n", "runcmd: [a]"); !strings.Contains(got, "ignition.version") {
		t.Error(got)
	}
}

func FuzzParse(f *testing.F) {
	for value := range cases {
		f.Add(value[:min(len(value), 500)])
	}
	f.Fuzz(func(t *testing.T, value string) {
		steps, err := Parse(map[string][]byte{"value": []byte(value)})
		for _, step := range steps {
			if err == nil && len(step.Command) == 0 && step.Refusal == "" && !filepath.IsAbs(step.Path) {
				t.Errorf("%+v", step)
			}
		}
	})
}
