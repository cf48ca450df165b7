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

// Config configures a balancer that runs in another process.
type Config struct {
	Backends []string `json:"backends"`
	// HealthPath, if set, is requested over HTTPS. Backends that answer are preferred.
	HealthPath string `json:"healthPath"`
}

// Follow serves a listener with the Config that read returns as JSON. If reading fails, it keeps the previous Config.
func Follow(ctx context.Context, listener net.Listener, read func() ([]byte, error)) {
	// A health check sends nothing secret, and no CA is available to verify the backend with.
	checks := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	var lb Balancer
	reload := func() {
		var config Config
		if text, err := read(); err != nil || json.Unmarshal(text, &config) != nil {
			return
		}
		if config.HealthPath == "" {
			lb.Set(config.Backends, nil)
			return
		}
		lb.Set(config.Backends, func(ctx context.Context, backend string) error {
			return checkBackend(ctx, checks, "https://"+backend+config.HealthPath)
		})
	}
	go func() {
		for ; ctx.Err() == nil; pause(ctx, time.Second) {
			reload()
		}
	}()
	lb.Serve(ctx, reloading{listener, reload})
}

// reloading reloads the config on every Accept, so that each connection uses the backends that were set before it arrived.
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
	// An API server that rejects anonymous requests is at least running, and nothing more can be learned about it.
	if response.StatusCode >= http.StatusInternalServerError {
		return errors.New(response.Status)
	}
	return nil
}
