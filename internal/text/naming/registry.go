package naming

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var registryForm = regexp.MustCompile(`^([a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?)(:[0-9]{1,5})?(/[a-z0-9]+([._-]+[a-z0-9]+)*)*$`)

// CheckRegistry checks a registry as image names have it, with a port and a path or without.
func CheckRegistry(text string) error {
	parts := registryForm.FindStringSubmatch(text)
	switch {
	case parts == nil:
		return errors.New("must be a registry as image names have it, such as registry.example.com:5000/team, with no scheme or password")
	case parts[3] == "" && parts[1] != "localhost" && !strings.Contains(parts[1], "."):
		return fmt.Errorf("%q needs a dot or a port, or image names take it for a user of Docker Hub", text)
	}
	return nil
}
