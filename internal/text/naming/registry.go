package naming

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var registryForm = regexp.MustCompile(`^([a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?)(:[0-9]{1,5})?(/[a-z0-9]+([._-]+[a-z0-9]+)*)*$`)

// CheckRegistry validates the registry part of an image name. The port and the path are optional.
func CheckRegistry(text string) error {
	parts := registryForm.FindStringSubmatch(text)
	switch {
	case parts == nil:
		return errors.New("must be a registry as written in image names, such as registry.example.com:5000/team, with no scheme or password")
	case parts[3] == "" && parts[1] != "localhost" && !strings.Contains(parts[1], "."):
		return fmt.Errorf("%q needs a dot or a port, or it would be read as a Docker Hub user name", text)
	}
	return nil
}
