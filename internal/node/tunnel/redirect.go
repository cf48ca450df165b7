package tunnel

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"slipway.dev/slipway/pkg/drivers"
)

// A host moves to another server in two steps, so that it is always connected to one. First the old server tells it
// to connect to the new one as well. Then the server that keeps the host tells it to drop the other.
const (
	// redirectTarget is the name that the server dials to send a redirect.
	redirectTarget   = "gateways"
	redirectTimeout  = 15 * time.Second
	maxRedirectBytes = 4 << 10
)

// Gateway identifies a server's gateway by its host and port, and the Fingerprint of its CA.
type Gateway struct {
	Address   string `json:"address"`
	Authority string `json:"authority"`
}

// redirectRequest tells a host to keep the gateway that sent it, and to connect to Also as well if that is set.
type redirectRequest struct {
	Also *Gateway `json:"also,omitempty"`
}

type redirectResponse struct {
	Problem string `json:"problem,omitempty"`
}

// Redirect makes a host connect to a second gateway as well, or with nil only to this one. It returns once the host has stored that.
func (s *Server) Redirect(ctx context.Context, machine drivers.Ref, also *Gateway) error {
	ctx, cancel := context.WithTimeout(ctx, redirectTimeout)
	defer cancel()
	conn, err := s.Dial(ctx, machine, redirectTarget)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	var got redirectResponse
	if err = json.NewEncoder(conn).Encode(redirectRequest{also}); err == nil {
		err = json.NewDecoder(io.LimitReader(conn, maxRedirectBytes)).Decode(&got)
	}
	if err != nil {
		return fmt.Errorf("its agent did not accept the redirect: %w", err)
	}
	if got.Problem != "" {
		return errors.New(got.Problem)
	}
	return nil
}

// follower keeps a tunnel to each gateway that a host has been told of.
type follower struct {
	life context.Context
	dial func(to string) (net.Conn, error)
	save func(Client) error

	mu     sync.Mutex
	client Client
	open   map[Gateway]context.CancelFunc
}

// Follow keeps a host's tunnels open until ctx is canceled. dial opens the target that the server asks for by name,
// and save stores the Client before a redirect takes effect.
func (c Client) Follow(ctx context.Context, dial func(to string) (net.Conn, error), save func(Client) error) error {
	if _, err := c.tlsConfig(); err != nil {
		return err
	}
	f := &follower{life: ctx, dial: dial, save: save, open: map[Gateway]context.CancelFunc{}}
	f.mu.Lock()
	f.apply(c)
	f.mu.Unlock()
	<-ctx.Done()
	return nil
}

// apply opens and closes tunnels to match a Client. The caller must hold the lock.
func (f *follower) apply(c Client) {
	f.client = c
	wanted := map[Gateway]bool{{c.Address, c.Authority}: true}
	if c.Also != nil {
		wanted[*c.Also] = true
	}
	for gateway, end := range f.open {
		if !wanted[gateway] {
			end()
			delete(f.open, gateway)
		}
	}
	for gateway := range wanted {
		if f.open[gateway] != nil {
			continue
		}
		ctx, end := context.WithCancel(f.life)
		f.open[gateway] = end
		through := c
		through.Address, through.Authority = gateway.Address, gateway.Authority
		go through.maintain(ctx, func(to string) (net.Conn, error) {
			if to != redirectTarget {
				return f.dial(to)
			}
			own, theirs := net.Pipe()
			go f.serveRedirect(own, gateway)
			return theirs, nil
		})
	}
}

func (f *follower) serveRedirect(conn net.Conn, from Gateway) {
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(redirectTimeout))
	var given redirectRequest
	var answer redirectResponse
	err := json.NewDecoder(io.LimitReader(conn, maxRedirectBytes)).Decode(&given)
	if err == nil {
		err = f.change(from, given.Also)
	}
	if err != nil {
		answer.Problem = err.Error()
	}
	if json.NewEncoder(conn).Encode(answer) == nil {
		// Wait for the server to close the connection, which it does after reading the response.
		_, _ = io.Copy(io.Discard, conn)
	}
}

func (f *follower) change(from Gateway, also *Gateway) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.open[from] == nil {
		return errors.New("the host has been moved to another server")
	}
	next := f.client
	next.Address, next.Authority, next.Also = from.Address, from.Authority, also
	err := f.save(next)
	if err == nil {
		f.apply(next)
	}
	return err
}
