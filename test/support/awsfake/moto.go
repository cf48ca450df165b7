package awsfake

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"testing"

	"slipway.dev/slipway/internal/sys/loopback"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/prereq"
)

// Moto runs moto's server for one test and returns its URL. The addresses in its responses are made up and may belong to others, so never
// connect to them.
func Moto(t *testing.T) string {
	t.Helper()
	var port int
	if err := loopback.Ports(&port); err != nil {
		t.Fatal(err)
	}
	server := exec.CommandContext(t.Context(), prereq.Program(t, cmp.Or(os.Getenv("SLIPWAY_TEST_MOTO"), "moto_server")),
		"--host", "127.0.0.1", "--port", fmt.Sprint(port))
	server.Env = append(os.Environ(), "AWS_EC2_METADATA_DISABLED=true")
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() })
	address := fmt.Sprint("127.0.0.1:", port)
	await.Nil(t, func() error {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return "http://" + address
}
