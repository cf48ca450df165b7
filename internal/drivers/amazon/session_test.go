package amazon_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sts"

	"slipway.dev/slipway/internal/drivers/amazon"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/test/support/awsfake"
)

func TestWhoseKeysACallUses(t *testing.T) {
	// Neither is ever looked at.
	t.Setenv("AWS_ACCESS_KEY_ID", awsfake.StrangerKey)
	t.Setenv("AWS_SECRET_ACCESS_KEY", "ambient")
	cloud, tokenFile := awsfake.Start(t), filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(tokenFile, []byte("projected"), 0o600); err != nil {
		t.Fatal(err)
	}
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodPut:
			w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "60")
			_, _ = fmt.Fprint(w, "session")
		case strings.HasSuffix(r.URL.Path, "security-credentials/"):
			_, _ = fmt.Fprint(w, "role")
		case r.Header.Get("Authorization") == "projected" || r.Header.Get("X-Aws-Ec2-Metadata-Token") == "session":
			_, _ = fmt.Fprintf(w, `{"Code": "Success", "AccessKeyId": %q, "SecretAccessKey": "s", "Expiration": %q}`,
				awsfake.RoleKey, time.Now().Add(time.Hour).Format(time.RFC3339))
		}
	}))
	defer agent.Close()
	type values = map[string]string
	server := values{"AWS_ACCESS_KEY_ID": awsfake.RoleKey, "AWS_SECRET_ACCESS_KEY": "s"}
	for name, c := range map[string]struct {
		secret, server values
		key, refusal   string
	}{
		"its own, as echo and Windows save them": {values{"accessKey": "\ufeff" + awsfake.AccessKey + "\r\n", "secretKey": "s\n"}, server, awsfake.AccessKey, ""},
		"a role": {values{"accessKey": awsfake.AccessKey, "secretKey": "s", "assumeRole": "arn:aws:iam::1:role/r"},
			nil, awsfake.RoleKey, ""},
		"none":                          {nil, nil, "", "has not let this namespace"},
		"only an SSH key":               {values{"privateKey": "k"}, server, "", "needs the keys"},
		"misspelt":                      {values{"access_key": "a", "secret_key": "s"}, server, "", "needs the keys accessKey and secretKey"},
		"a role with the server's keys": {values{"assumeRole": "arn:aws:iam::1:role/r", "privateKey": "k"}, server, "", "needs the keys"},
		"two lines":                     {values{"accessKey": "a\nb", "secretKey": "s"}, nil, "", "accessKey must be one word"},
		"the server's keys":             {nil, server, awsfake.RoleKey, ""},
		"the server's web identity": {nil, values{"AWS_WEB_IDENTITY_TOKEN_FILE": tokenFile, "AWS_ROLE_ARN": "arn:aws:iam::1:role/r"},
			awsfake.RoleKey, ""},
		"the server's pod identity": {nil, values{"AWS_CONTAINER_CREDENTIALS_FULL_URI": agent.URL, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": tokenFile},
			awsfake.RoleKey, ""},
		"the server's instance role": {nil, values{"AWS_EC2_METADATA_SERVICE_ENDPOINT": agent.URL}, awsfake.RoleKey, ""},
	} {
		credential := drivers.Credential{}
		for key, value := range c.secret {
			credential[key] = []byte(value)
		}
		ctx := drivers.WithCall(t.Context(), drivers.Call{Endpoint: cloud.URL, ServerIdentity: c.server != nil, Environment: c.server})
		session, err := amazon.Session(ctx, "eu-west-1", credential)
		if c.refusal != "" {
			if !errors.Is(err, drivers.ErrInvalidConfig) || !strings.Contains(err.Error(), c.refusal) {
				t.Errorf("%s: %v", name, err)
			}
			continue
		}
		if err == nil {
			_, err = sts.NewFromConfig(session).GetCallerIdentity(ctx, nil)
		}
		if all := cloud.Requests(""); err != nil || all[len(all)-1].AccessKey != c.key {
			t.Errorf("%s: %v, %+v", name, err, all)
		}
	}
	if _, err := amazon.Session(t.Context(), "example.com/#", awsfake.Credential()); !errors.Is(err, drivers.ErrInvalidConfig) {
		t.Errorf("a host for a region: %v", err)
	}
}
