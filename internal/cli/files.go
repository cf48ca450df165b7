package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/cli/convert"
	"slipway.dev/slipway/internal/cli/exit"
	"slipway.dev/slipway/internal/cli/output"
	"slipway.dev/slipway/internal/drivers/builtin"
	"slipway.dev/slipway/internal/service/manifest"
)

func filesFlag(cmd *cobra.Command, required bool) *[]string {
	files := cmd.Flags().StringArrayP("filename", "f", nil, "a file or a directory of resources, or - for standard input; may be repeated")
	cobra.CheckErr(cmd.MarkFlagFilename("filename", "yaml", "yml", "json"))
	if required {
		cobra.CheckErr(cmd.MarkFlagRequired("filename"))
	}
	return files
}

func (a *app) reader(namespace string) *manifest.Reader {
	return &manifest.Reader{
		Drivers: cmp.Or(a.drivers, builtin.Catalog()), Namespace: cmp.Or(a.flags.Namespace, namespace, "default"), Insist: a.flags.Namespace != "",
		// The drivers are known once a management cluster has answered.
		Offline: a.drivers == nil && !a.startsExistingPlane,
	}
}

// readFiles returns the resources of all files, or all that is wrong with them.
func (a *app) readFiles(names []string, namespace string) ([]*manifest.Document, error) {
	reader := a.reader(namespace)
	if err := a.eachFile(names, func(name string, text []byte) (err error) {
		if convert.Foreign(text) {
			if !a.converting {
				return fmt.Errorf("%s: it is an RKE1 or k0sctl file, which `slipway convert` and `slipway up -f` read", name)
			}
			if text, err = a.convertText(name, text); err != nil {
				return err
			}
			name += ", as converted"
		}
		reader.Read(name, bytes.NewReader(text))
		return nil
	}); err != nil {
		return nil, err
	}
	documents, err := reader.Result()
	return documents, exit.Usage(err)
}

// eachFile visits the text of all that -f names. Any error is one of bad input.
func (a *app) eachFile(names []string, visit func(name string, text []byte) error) error {
	for _, given := range names {
		paths, err := expand(given)
		if err != nil {
			return exit.Usage(err)
		}
		for _, path := range paths {
			name, text, err := a.load(path)
			if err == nil {
				err = visit(name, text)
			}
			if err != nil {
				return exit.Usage(err)
			}
		}
	}
	return nil
}

func expand(name string) (paths []string, err error) {
	if info, err := os.Stat(name); name == "-" || err != nil || !info.IsDir() {
		// Opening it says what is wrong.
		return []string{name}, nil //nolint:nilerr
	}
	entries, err := os.ReadDir(name)
	for _, entry := range entries {
		if !entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(entry.Name()))) {
			paths = append(paths, filepath.Join(name, entry.Name()))
		}
	}
	if len(paths) == 0 {
		return nil, errors.Join(fmt.Errorf("%s: it holds no .yaml, .yml or .json file", name), err)
	}
	return paths, err
}

// list is kubectl's form for several resources.
type list struct {
	APIVersion string                       `json:"apiVersion"`
	Kind       string                       `json:"kind"`
	Items      []*unstructured.Unstructured `json:"items"`
}

func newList() list {
	return list{APIVersion: "v1", Kind: "List", Items: []*unstructured.Unstructured{}}
}

func (a *app) validate() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "validate -f FILE",
		Short: "Check resources without a management cluster",
		Long:  "Check resources without a management cluster. With -o, print them as a List with their defaults filled in; the values of Secrets are left out.",
		Args:  cobra.NoArgs,
	}
	files, format := filesFlag(cmd, true), output.AddFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		documents, err := a.readFiles(*files, "")
		if err != nil {
			return err
		}
		all := newList()
		for _, d := range documents {
			if all.Items = append(all.Items, hideValues(d.Defaulted)); !format.Structured() {
				a.say("%s is valid", d.String())
			}
		}
		if format.Structured() {
			return output.Encode(a.stdout, *format, all)
		}
		return nil
	}
	return cmd
}

func hideValues(object *unstructured.Unstructured) *unstructured.Unstructured {
	for _, section := range []string{"data", "stringData"} {
		if values, found, _ := unstructured.NestedStringMap(object.Object, section); found && object.GetKind() == "Secret" {
			for key := range values {
				values[key] = "(hidden)"
			}
			_ = unstructured.SetNestedStringMap(object.Object, values, section)
			// kubectl keeps a second copy there.
			unstructured.RemoveNestedField(object.Object, "metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration")
		}
	}
	return object
}
