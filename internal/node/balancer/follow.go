package balancer

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"time"
)

// Orders tell a balancer in another process where to forward to.
type Orders struct {
	Backends []string `json:"backends"`
	// HealthPath, if set, must answer over HTTPS for a backend to be preferred.
	HealthPath string `json:"healthPath"`
}

// Follow serves a listener by the Orders that read returns as JSON. It keeps the last that it could read.
func Follow(ctx context.Context, listener net.Listener, read func() ([]byte, error)) {
	// A check sends nothing of value, and there is no certificate authority to judge a backend by.
	checks := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	var lb Balancer
	reload := func() {
		var orders Orders
		if text, err := read(); err != nil || json.Unmarshal(text, &orders) != nil {
			return
		}
		if orders.HealthPath == "" {
			lb.Set(orders.Backends, nil)
			return
		}
		lb.Set(orders.Backends, func(ctx context.Context, backend string) error {
			return checkBackend(ctx, checks, "https://"+backend+orders.HealthPath)
		})
	}
	go func() {
		for ; ctx.Err() == nil; pause(ctx, time.Second) {
			reload()
		}
	}()
	lb.Serve(ctx, reloading{listener, reload})
}

// reloading gives each connection the backends that were set before it was made.
type reloading struct {
	net.Listener
	reload func()
}

func (l reloading) Accept() (net.Conn, error) {
	defer l.reload()
	return l.Listener.Accept()
}

func checkBackend(ctx context.Context, client *http.Client, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	_ = response.Body.Close()
	// An API server that refuses anonymous requests is up, which is all that can be known of it.
	if response.StatusCode >= http.StatusInternalServerError {
		return errors.New(response.Status)
	}
	return nil
}
