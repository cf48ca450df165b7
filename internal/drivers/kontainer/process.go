package kontainer

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	pb "slipway.dev/slipway/internal/drivers/kontainer/kontainerpb"
	"slipway.dev/slipway/internal/drivers/pluginproc"
	"slipway.dev/slipway/pkg/drivers"
)

const startTimeout = 20 * time.Second

// with runs the driver's binary only while use runs, because its protocol has neither TLS nor authentication.
func with(ctx context.Context, turn Turn, secrets []string, use func(context.Context, pb.DriverClient) error) error {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	at := free.Addr().(*net.TCPAddr)
	child, err := pluginproc.New(turn.Program, strconv.Itoa(at.Port))
	if err = errors.Join(err, free.Close()); err != nil {
		return err
	}
	defer child.Close()
	child.Log.Hide(secrets...)
	child.Cmd.Stdout, child.Cmd.Stderr, child.Cmd.WaitDelay = child.Log.Stream(), child.Log.Stream(), time.Second
	child.Cmd.Env = append(child.Cmd.Env, identity(turn.Call)...)
	if err := child.Start(child.Cmd.Start); err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	go func() {
		_ = child.Cmd.Wait()
		end(fmt.Errorf("the driver exited (%s); the server's log has its last output", child.Cmd.ProcessState))
	}()
	retry := backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1.5, MaxDelay: time.Second}
	conn, err := grpc.NewClient("passthrough:///"+at.String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: retry, MinConnectTimeout: startTimeout}))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	driver := pb.NewDriverClient(conn)
	starting, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if _, err := driver.GetCapabilities(starting, &pb.Nothing{}, grpc.WaitForReady(true)); err != nil {
		err = plain(err)
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return fmt.Errorf("it did not answer as a kontainer-engine driver does: %w", err)
	}
	return use(ctx, driver)
}

// identity returns the variables that grant or withhold the server's identity. A Rancher driver never asks whether it may use it.
func identity(call drivers.Call) (variables []string) {
	if !call.ServerIdentity {
		return []string{"AWS_EC2_METADATA_DISABLED=true"}
	}
	for name, value := range call.Environment {
		variables = append(variables, name+"="+value)
	}
	return variables
}

func plain(err error) error { return errors.New(status.Convert(err).Message()) }
