package balancer

import (
	"context"
	"errors"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

// pipeListener accepts the connections that a test sends it.
type pipeListener struct {
	net.Listener
	conns chan net.Conn
}

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-l.conns; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) Close() error {
	close(l.conns)
	return nil
}

// behaviour is how a backend answers a check, given the time since the fault began.
type behaviour func(ctx context.Context, elapsed time.Duration) error

func passes(context.Context, time.Duration) error { return nil }
func fails(context.Context, time.Duration) error  { return errors.New("500 Internal Server Error") }

func hangs(ctx context.Context, _ time.Duration) error {
	<-ctx.Done()
	return ctx.Err()
}

func recoversAfter(limit time.Duration, fault behaviour) behaviour {
	return func(ctx context.Context, elapsed time.Duration) error {
		if elapsed >= limit {
			return nil
		}
		return fault(ctx, elapsed)
	}
}

func TestConnectionsAreClosedOnlyWhenTheirBackendKeepsFailingAndAnotherWorks(t *testing.T) {
	for name, c := range map[string]struct {
		// The connection is to the first.
		backends []behaviour
		closed   bool
	}{
		"it answers 500":                     {[]behaviour{fails, passes}, true},
		"it does not answer":                 {[]behaviour{hangs, passes}, true},
		"it alone stays down":                {[]behaviour{fails, recoversAfter(10*time.Second, fails)}, true},
		"another backend fails":              {[]behaviour{passes, fails}, false},
		"one check is slow":                  {[]behaviour{recoversAfter(time.Second, hangs), passes}, false},
		"it fails during a leader election":  {[]behaviour{recoversAfter(2*time.Second, fails), passes}, false},
		"all answer 500":                     {[]behaviour{fails, fails, fails}, false},
		"none answers":                       {[]behaviour{hangs, hangs, hangs}, false},
		"it is the last of all to come back": {[]behaviour{recoversAfter(12*time.Second, fails), recoversAfter(10*time.Second, fails)}, false},
		"it is the only backend":             {[]behaviour{fails}, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				addresses := []string{"0", "1", "2"}[:len(c.backends)]
				lb := Balancer{Dial: func(context.Context, string) (net.Conn, error) {
					near, _ := net.Pipe()
					return near, nil
				}}
				fault := time.Now().Add(time.Second)
				lb.Set(addresses, func(ctx context.Context, backend string) error {
					if time.Now().Before(fault) {
						return nil
					}
					return c.backends[backend[0]-'0'](ctx, time.Since(fault))
				})
				listener := pipeListener{conns: make(chan net.Conn)}
				go lb.Serve(t.Context(), listener)
				synctest.Wait()
				client, accepted := net.Pipe()
				listener.conns <- accepted

				// The clock is synctest's. A Node leaves Ready after 40 seconds at the soonest.
				if err := client.SetReadDeadline(fault.Add(20 * time.Second)); err != nil {
					t.Fatal(err)
				}
				_, err := client.Read(make([]byte, 1))
				if _, stillOpen := errors.AsType[net.Error](err); stillOpen == c.closed {
					t.Errorf("want closed=%t, and the read ended with: %v", c.closed, err)
				}
			})
		})
	}
}
