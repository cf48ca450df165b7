// Package convert turns an RKE1 cluster.yml or a k0sctl.yaml into Slipway's resources.
// It connects to nothing and runs nothing, and it reports each key that it does not carry over.
package convert

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/text/naming"
	"slipway.dev/slipway/internal/text/yamltree"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Options say where a file is and how its keys are unlocked.
type Options struct {
	// Path names the file. Relative paths in it are looked for beside it, and then in the working directory.
	Path string
	// Passphrase returns that of a key file, or "".
	Passphrase func(path string) string
	// HostKey, if set, returns the known key of a server, or "".
	HostKey func(v1.SSHLogin) string
}

// Result is a converted file.
type Result struct {
	// YAML holds the resources.
	YAML  []byte
	Notes []yamltree.Problem
}

// converter collects the resources of one file.
type converter struct {
	Options
	file     *yamltree.File
	cluster  v1.Cluster
	secrets  []corev1.Secret
	hosts    []v1.Host
	machines []v1.Machine
	notes    *notebook
	// keys maps what identifies an SSH key to its Secret, and taken each name and each address to the line that has it.
	keys  map[string]string
	taken map[string]int
}

var foreignStart = regexp.MustCompile(`(?m)^(nodes|"nodes") *:|^apiVersion: *["']?k0sctl\.`)

// Foreign reports whether a text is one of the formats that Convert reads.
func Foreign(text []byte) bool {
	file := yamltree.Parse("", text)
	if file.Err() != nil {
		return foreignStart.Match(text)
	}
	return slices.ContainsFunc(file.Documents, func(d *yamltree.Node) bool { return isK0sctl(d) || isRKE(d) })
}

func isK0sctl(d *yamltree.Node) bool {
	return d.IsMapping() && strings.HasPrefix(d.Get("apiVersion").Word(), "k0sctl.")
}
func isRKE(d *yamltree.Node) bool {
	return d.IsMapping() && d.Get("nodes") != nil && d.Get("apiVersion") == nil
}

// Convert converts a file's text, as yamltree.Load returns it.
func Convert(text []byte, options Options) (*Result, error) {
	c := &converter{
		Options: options,
		file:    yamltree.Parse(options.Path, text),
		notes:   &notebook{file: options.Path},
		keys:    map[string]string{},
		taken:   map[string]int{},
	}
	refusePlaceholders(c.file, text)
	if c.file.Err() != nil {
		return nil, c.file.Err()
	}
	documents := c.file.Documents
	switch i := slices.IndexFunc(documents, isK0sctl); {
	case i >= 0:
		readK0sctl(c, documents[i], slices.Delete(slices.Clone(documents), i, i+1))
	case len(documents) == 1 && isRKE(documents[0]):
		readRKE(c, documents[0])
	case slices.ContainsFunc(documents, isRKE):
		c.file.Refuse(documents[1].Line, "", "an RKE1 file is one document, and a second starts here; indent a --- that belongs to addons")
	default:
		c.file.Refuse(0, "", "it is neither an RKE1 cluster.yml, which has the key nodes at the top, nor a k0sctl.yaml")
	}
	if c.file.Err() == nil {
		c.judge()
	}
	if err := c.file.Err(); err != nil {
		return nil, err
	}
	slices.SortStableFunc(c.notes.all, func(a, b yamltree.Problem) int {
		return cmp.Compare(cmp.Or(a.Line, math.MaxInt), cmp.Or(b.Line, math.MaxInt))
	})
	return c.result()
}

const placeholder = `\{\{.*?\}\}|\{%.*?%\}|\$\{[^}]*\}|<[A-Za-z][\w .-]*>`

var (
	anyPlaceholder   = regexp.MustCompile(placeholder)
	wholePlaceholder = regexp.MustCompile(`^(` + placeholder + `)$`)
	secretKey        = regexp.MustCompile(`(?i)password|secret|token`)
)

// ownTemplates are the keys whose values may hold templates of their own.
var ownTemplates = []string{"addons", "hooks", "extensions", "ingress", "extra_env", "environment", "files", "cloud_provider"}

// refusePlaceholders refuses unrendered template placeholders, except in those keys and within a password.
func refusePlaceholders(file *yamltree.File, text []byte) {
	cause := func(found string) string {
		return fmt.Sprintf("the placeholder %.60s is not filled in; render the template first", found)
	}
	lines := bytes.Split(text, []byte("\n"))
	for i, problem := range file.Problems {
		// The YAML parser is often a line off.
		for _, line := range []int{problem.Line, problem.Line + 1} {
			if line >= 1 && line <= len(lines) && anyPlaceholder.Match(lines[line-1]) && !secretKey.Match(lines[line-1]) {
				file.Problems[i].Line, file.Problems[i].Cause = line, cause(string(anyPlaceholder.Find(lines[line-1])))
				break
			}
		}
	}
	for _, document := range file.Documents {
		document.Walk(func(n *yamltree.Node) bool { return slices.Contains(ownTemplates, n.Key) }, func(n *yamltree.Node, text string) {
			if found := anyPlaceholder.FindString(text); found != "" && !strings.Contains(text, "\n") &&
				(!secretKey.MatchString(n.Path) || wholePlaceholder.MatchString(text)) {
				if secretKey.MatchString(n.Path) {
					found = "that it holds"
				}
				n.Refuse(cause(found))
			}
		})
	}
}

// notebook collects what the user should know about a conversion.
type notebook struct {
	file string
	all  []yamltree.Problem
}

// add reports on a value, or on the whole file if that is nil.
func (b *notebook) add(at *yamltree.Node, text string) {
	note := yamltree.Problem{File: b.file, Cause: text}
	if at != nil {
		note.Line, note.Field = at.Line, at.Path
	}
	b.all = append(b.all, note)
}

func (c *converter) name(given *yamltree.Node) {
	const limit = 32
	stem := strings.TrimSuffix(filepath.Base(c.Path), filepath.Ext(c.Path))
	c.cluster.Name = cmp.Or(naming.DNSLabel(given.Word(), limit), naming.DNSLabel(stem, limit), "cluster")
	if given.Word() == "" {
		c.notes.add(nil, "the cluster has no name, so it is named "+c.cluster.Name+" after the file")
	} else if given.Word() != c.cluster.Name {
		c.notes.add(given, fmt.Sprintf("renamed to %s, since a name has at most %d lower-case letters, digits and dashes", c.cluster.Name, limit))
	}
}

var versionStart = regexp.MustCompile(`^v?([0-9]+\.[0-9]+\.[0-9]+)([-+].*)?$`)

func plainVersion(text string) string { return versionStart.ReplaceAllString(text, "v$1") }

func (c *converter) version(at *yamltree.Node, text string) {
	if c.cluster.Spec.Version = plainVersion(text); text == "" {
		c.notes.add(nil, "it names no Kubernetes version, so the cluster gets the setting kubernetes-version, by default "+release.DefaultVersion)
	} else if _, err := release.SupportedVersion(c.cluster.Spec.Version); err != nil {
		c.notes.add(at, fmt.Sprintf("kept, but there is no release for it (%v); set spec.version before you apply this", err))
	}
}

func (c *converter) addSecret(suffix string, kind corev1.SecretType, data map[string]string) string {
	name := c.unique(c.cluster.Name + "-" + suffix)
	c.secrets = append(c.secrets, corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Type: kind, StringData: data})
	return name
}

func (c *converter) unique(stem string) string {
	name := stem
	for c.taken["#"+name] > 0 {
		c.taken["#"+stem]++
		name = fmt.Sprintf("%s-%d", stem, c.taken["#"+stem])
	}
	c.taken["#"+name]++
	return name
}

// usual counts a value as read if it says what holds in the new cluster anyway.
func usual(at *yamltree.Node, value string) {
	if at != nil {
		at.Walk(func(n *yamltree.Node) bool { return n != at }, func(n *yamltree.Node, text string) {
			if text == value {
				n.Skip()
			}
		})
	}
}

// locate finds a file that the converted one names.
func (c *converter) locate(path string) string {
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~/") {
		return filepath.Join(home, path[2:])
	}
	beside := filepath.Join(filepath.Dir(c.Path), path)
	_, notBeside := os.Stat(beside)
	if _, notHere := os.Stat(path); filepath.IsAbs(path) || notBeside != nil && notHere == nil {
		return path
	}
	return beside
}

// document is a resource as people write it.
type document[Spec any] struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name string `json:"name"`
	} `json:"metadata"`
	Spec       *Spec             `json:"spec,omitempty"`
	Type       corev1.SecretType `json:"type,omitempty"`
	StringData map[string]string `json:"stringData,omitempty"`
}

func write[Spec any](to *bytes.Buffer, name string, d document[Spec]) error {
	d.APIVersion, d.Metadata.Name = cmp.Or(d.APIVersion, v1.GroupVersion.String()), name
	text, err := yaml.Marshal(d)
	to.WriteString("---\n")
	to.Write(text)
	return err
}

func (c *converter) result() (*Result, error) {
	var text bytes.Buffer
	err := write(&text, c.cluster.Name, document[v1.ClusterSpec]{Kind: "Cluster", Spec: &c.cluster.Spec})
	for i, host := range c.hosts {
		err = errors.Join(err, write(&text, host.Name, document[v1.HostSpec]{Kind: "Host", Spec: &host.Spec}),
			write(&text, host.Name, document[v1.MachineSpec]{Kind: "Machine", Spec: &c.machines[i].Spec}))
	}
	for _, secret := range c.secrets {
		err = errors.Join(err, write(&text, secret.Name, document[struct{}]{APIVersion: "v1", Kind: "Secret", Type: secret.Type, StringData: secret.StringData}))
	}
	return &Result{YAML: text.Bytes(), Notes: c.notes.all}, err
}
