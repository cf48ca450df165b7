package balancer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"testing"

	"slipway.dev/slipway/test/support/await"
)

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// greeter sends its letter, and then echoes.
func greeter(t *testing.T, letter string) string {
	listener := listen(t)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				_, _ = io.WriteString(conn, letter)
				_, _ = io.Copy(conn, conn)
				_ = conn.Close()
			}()
		}
	}()
	return listener.Addr().String()
}

func read(conn net.Conn) string {
	letter := make([]byte, 1)
	n, _ := conn.Read(letter)
	return string(letter[:n])
}

func TestConnectionsGoToAHealthyBackendAndEndOnlyWithTheirOwn(t *testing.T) {
	a, b, front := greeter(t, "a"), greeter(t, "b"), listen(t)
	var lb Balancer
	go lb.Serve(t.Context(), front)
	reach := func(want string) (conn net.Conn) {
		await.Nil(t, func() (err error) {
			if conn, err = net.Dial("tcp", front.Addr().String()); err != nil {
				return err
			}
			if got := read(conn); got != want {
				return errors.Join(conn.Close(), fmt.Errorf("reached %q", got))
			}
			return nil
		})
		return conn
	}
	lb.Set([]string{"127.0.0.1:1", a, b}, nil)
	toA := reach("a")
	lb.Set([]string{a, b}, func(_ context.Context, backend string) error {
		return map[string]error{a: errors.New("not ready")}[backend]
	})
	toB := reach("b")
	lb.Set([]string{b}, nil)
	if _, _ = io.WriteString(toB, "x"); read(toA) != "" || read(toB) != "x" {
		t.Error("only the connection to the backend that left must end")
	}
}
