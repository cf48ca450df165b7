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

// A host is moved to another server in two orders, so that it is never without one: the
// old server has it dial the new one too, and the server that keeps it has it drop the other.
const (
	// ordersName is what the server dials to give an order.
	ordersName   = "gateways"
	orderTimeout = 15 * time.Second
	maxOrder     = 4 << 10
)

// Gateway is a server's door: its host and port, and the Fingerprint of its certificate authority.
type Gateway struct {
	Address   string `json:"address"`
	Authority string `json:"authority"`
}

// order has a host keep the gateway that it came through, and Also that one if it is set.
type order struct {
	Also *Gateway `json:"also,omitempty"`
}

type receipt struct {
	Problem string `json:"problem,omitempty"`
}

// Redirect has a host dial a second gateway too, or with nil this server's alone. It returns once the host has stored that.
func (s *Server) Redirect(ctx context.Context, machine drivers.Ref, also *Gateway) error {
	ctx, cancel := context.WithTimeout(ctx, orderTimeout)
	defer cancel()
	conn, err := s.Dial(ctx, machine, ordersName)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	var got receipt
	if err = json.NewEncoder(conn).Encode(order{also}); err == nil {
		err = json.NewDecoder(io.LimitReader(conn, maxOrder)).Decode(&got)
	}
	if err != nil {
		return fmt.Errorf("its agent has not taken the order; if that is older than this server, set spec.agentVersion: %w", err)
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

// Follow keeps a host's tunnels up until ctx ends. dial opens what the server asks for
// by name, and save stores the Client before a move to another gateway takes effect.
func (c Client) Follow(ctx context.Context, dial func(to string) (net.Conn, error), save func(Client) error) error {
	if _, err := c.tlsConfig(); err != nil {
		return err
	}
	f := &follower{life: ctx, dial: dial, save: save, open: map[Gateway]context.CancelFunc{}}
	f.mu.Lock()
	f.become(c)
	f.mu.Unlock()
	<-ctx.Done()
	return nil
}

// become is called with the lock held.
func (f *follower) become(c Client) {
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
		go through.keep(ctx, func(to string) (net.Conn, error) {
			if to != ordersName {
				return f.dial(to)
			}
			own, theirs := net.Pipe()
			go f.obey(own, gateway)
			return theirs, nil
		})
	}
}

func (f *follower) obey(conn net.Conn, from Gateway) {
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(orderTimeout))
	var given order
	var answer receipt
	err := json.NewDecoder(io.LimitReader(conn, maxOrder)).Decode(&given)
	if err == nil {
		err = f.change(from, given.Also)
	}
	if err != nil {
		answer.Problem = err.Error()
	}
	if json.NewEncoder(conn).Encode(answer) == nil {
		// The server hangs up once it has read that.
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
		f.become(next)
	}
	return err
}
