// Package s3server runs a real S3 server, SeaweedFS, on loopback for one test.
package s3server

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"slipway.dev/slipway/internal/sys/loopback"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/prereq"
)

// The server's only bucket, and the credentials that it accepts.
const (
	Bucket    = "backups"
	AccessKey = "test-access"
	SecretKey = "test-secret-of-the-bucket"
)

// Start returns the server's port once the bucket accepts objects.
func Start(t *testing.T) (port int) {
	t.Helper()
	dir := t.TempDir()
	config := fmt.Sprintf(`{"identities": [{"name": "test", "credentials": [{"accessKey": %q, "secretKey": %q}], `+
		`"actions": ["Admin", "Read", "Write", "List"]}]}`, AccessKey, SecretKey)
	args := []string{
		"server", "-dir=" + dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=32",
		"-s3", "-s3.config=" + dir + "/s3.json", "-s3.port.iceberg=0", "-filer.localSocket=" + dir + "/f", "-s3.localSocket=" + dir + "/s",
	}
	var ports [8]int
	err := errors.Join(os.WriteFile(dir+"/s3.json", []byte(config), 0o600),
		loopback.Ports(&ports[0], &ports[1], &ports[2], &ports[3], &ports[4], &ports[5], &ports[6], &ports[7]))
	for i, part := range []string{"s3", "master", "volume", "filer"} {
		args = append(args, fmt.Sprintf("-%s.port=%d", part, ports[2*i]), fmt.Sprintf("-%s.port.grpc=%d", part, ports[2*i+1]))
	}
	server := exec.CommandContext(t.Context(), prereq.Program(t, "weed"), args...)
	server.Dir = dir
	client, clientErr := minio.New(fmt.Sprint("127.0.0.1:", ports[0]), &minio.Options{Creds: credentials.NewStaticV4(AccessKey, SecretKey, ""), MaxRetries: 1})
	if err := errors.Join(err, clientErr, server.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() })
	await.Nil(t, func() error {
		_ = client.MakeBucket(t.Context(), Bucket, minio.MakeBucketOptions{})
		_, err := client.PutObject(t.Context(), Bucket, "ready", strings.NewReader("."), 1, minio.PutObjectOptions{})
		return err
	})
	return ports[0]
}
