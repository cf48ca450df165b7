package amazon

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/endpointcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"slipway.dev/slipway/internal/text/textfile"
	"slipway.dev/slipway/pkg/drivers"
)

const sessionName = "slipway"

// web is frozen so that all sessions share its connections.
var web = awshttp.NewBuildableClient().WithTimeout(30 * time.Second).Freeze()

// errNoCredential means that a call has no keys, and may not use the server's.
var errNoCredential = drivers.InvalidConfig(errors.New("credentialSecret: name a Secret with accessKey and secretKey; " +
	"an admin has not let this namespace use the server's own identity"))

// Session returns the SDK's settings for one call. It does not use the SDK's default chain,
// which would fall back to the files and the instance role of the server's machine.
func Session(ctx context.Context, region string, credential drivers.Credential) (aws.Config, error) {
	if err := CheckRegion(region); err != nil {
		return aws.Config{}, err
	}
	call, config := drivers.CallOf(ctx), aws.Config{Region: region, HTTPClient: web, AppID: sessionName, Retryer: newRetryer}
	if call.Endpoint != "" {
		config.BaseEndpoint = &call.Endpoint
	}
	values := map[string]string{}
	for _, key := range []string{"accessKey", "secretKey", "sessionToken", "assumeRole", "externalID"} {
		text, err := textfile.Decode(credential[key])
		values[key] = strings.TrimSpace(string(text))
		if err != nil || strings.ContainsAny(values[key], " \t\n") {
			return config, Invalid("credentialSecret: %s must be one word of text", key)
		}
	}
	var provider aws.CredentialsProvider
	switch {
	case values["accessKey"] != "" && values["secretKey"] != "":
		provider = credentials.NewStaticCredentialsProvider(values["accessKey"], values["secretKey"], values["sessionToken"])
	case len(credential) > 0:
		// Neither a misspelt key nor a role of a tenant's choice may lead to the server's identity.
		return config, Invalid("credentialSecret: the Secret needs the keys accessKey and secretKey")
	case !call.ServerIdentity:
		return config, errNoCredential
	default:
		var err error
		if provider, err = serverIdentity(config, call.Environment); err != nil {
			return config, err
		}
	}
	if role := values["assumeRole"]; role != "" {
		config.Credentials = provider
		provider = stscreds.NewAssumeRoleProvider(sts.NewFromConfig(config), role, func(o *stscreds.AssumeRoleOptions) {
			o.RoleSessionName, o.Duration, o.ExternalID = sessionName, time.Hour, Optional(values["externalID"])
		})
	}
	config.Credentials = aws.NewCredentialsCache(provider)
	return config, nil
}

// serverIdentity takes the sources in the order of AWS's own tools.
func serverIdentity(config aws.Config, env map[string]string) (aws.CredentialsProvider, error) {
	container := env["AWS_CONTAINER_CREDENTIALS_FULL_URI"]
	if path := env["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"]; path != "" {
		container = "http://169.254.170.2" + path
	}
	switch {
	case env["AWS_ACCESS_KEY_ID"] != "":
		return credentials.NewStaticCredentialsProvider(env["AWS_ACCESS_KEY_ID"], env["AWS_SECRET_ACCESS_KEY"], env["AWS_SESSION_TOKEN"]), nil
	case env["AWS_WEB_IDENTITY_TOKEN_FILE"] != "":
		return stscreds.NewWebIdentityRoleProvider(sts.NewFromConfig(config), env["AWS_ROLE_ARN"], stscreds.IdentityTokenFile(env["AWS_WEB_IDENTITY_TOKEN_FILE"]),
			func(o *stscreds.WebIdentityRoleOptions) {
				o.RoleSessionName = cmp.Or(env["AWS_ROLE_SESSION_NAME"], sessionName)
			}), nil
	case container != "":
		token := []byte(env["AWS_CONTAINER_AUTHORIZATION_TOKEN"])
		if path := env["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"]; path != "" {
			var err error
			if token, err = os.ReadFile(path); err != nil {
				return nil, err
			}
		}
		return endpointcreds.New(container, func(o *endpointcreds.Options) { o.AuthorizationToken = strings.TrimSpace(string(token)) }), nil
	case strings.EqualFold(env["AWS_EC2_METADATA_DISABLED"], "true"):
		return nil, errors.New("the server has no AWS identity: its environment names none, and AWS_EC2_METADATA_DISABLED is set")
	}
	return ec2rolecreds.New(func(o *ec2rolecreds.Options) {
		o.Client = imds.New(imds.Options{Endpoint: env["AWS_EC2_METADATA_SERVICE_ENDPOINT"]})
	}), nil
}

// newRetryer tries again at once after a fault, and leaves throttling to the server, which waits without holding a call.
func newRetryer() aws.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxBackoff = time.Second
		o.Retryables = append([]retry.IsErrorRetryable{retry.IsErrorRetryableFunc(func(err error) aws.Ternary {
			if throttled(err) || kindOf(Code(err)) == kindCapacity {
				return aws.FalseTernary
			}
			return aws.UnknownTernary
		})}, o.Retryables...)
	})
}

// Optional returns nil for the zero value, which the SDK then leaves out.
func Optional[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}
