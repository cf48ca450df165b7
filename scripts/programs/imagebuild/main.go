// Command imagebuild builds Slipway's container image from its binaries, for scripts/image. It needs no container engine.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("imagebuild", flag.ContinueOnError)
	reference := flags.String("name", "", "the image's name and tag")
	authorities := flags.String("authorities", "", "the PEM file of the certificate authorities that it trusts")
	archive := flags.String("archive", "", "the file to write it to, in the OCI layout")
	push := flags.Bool("push", false, "also push it, with the credentials of `docker login`")
	if err := flags.Parse(args); err != nil {
		return err
	}
	tag, err := name.NewTag(*reference, name.StrictValidation)
	if err != nil {
		return fmt.Errorf("%q is not of the form registry/repository:tag", *reference)
	}
	index, err := build(flags.Args(), *authorities)
	if err == nil {
		err = writeArchive(*archive, tag, index)
	}
	if err == nil && *push {
		err = remote.WriteIndex(tag, index, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain))
	}
	return err
}
