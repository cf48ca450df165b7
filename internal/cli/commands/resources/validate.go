package resources

import (
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/cli/input"
	"slipway.dev/slipway/internal/cli/output"
)

// list is kubectl's form for several resources.
type list struct {
	APIVersion string                       `json:"apiVersion"`
	Kind       string                       `json:"kind"`
	Items      []*unstructured.Unstructured `json:"items"`
}

func newList() list {
	return list{APIVersion: "v1", Kind: "List", Items: []*unstructured.Unstructured{}}
}

func (c commands) validate() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "validate -f FILE",
		Short: "Check resources without a management cluster",
		Long:  "Check resources without a management cluster. With -o, print them as a List with their defaults filled in; the values of Secrets are left out.",
		Args:  cobra.NoArgs,
	}
	files := input.FilesFlag(cmd, true)
	format := output.AddFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		documents, err := c.files.Read(*files, "")
		if err != nil {
			return err
		}
		all := newList()
		for _, d := range documents {
			all.Items = append(all.Items, hideValues(d.Defaulted))
			if !format.Structured() {
				c.ui.Say("%s is valid", d.String())
			}
		}
		if format.Structured() {
			return output.Encode(c.ui.Stdout, *format, all)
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
