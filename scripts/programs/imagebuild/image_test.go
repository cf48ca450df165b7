package main

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	ociv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"slipway.dev/slipway/internal/security/pki"
)

// standIn returns the header of a binary for an architecture.
func standIn(machine elf.Machine) []byte {
	var program bytes.Buffer
	_ = binary.Write(&program, binary.LittleEndian,
		elf.Header64{Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Type: 2, Machine: uint16(machine), Version: 1, Ehsize: 64})
	return program.Bytes()
}

func TestEachArchitectureRunsItsOwnProgramAndHasTheOthers(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("DOCKER_CONFIG", dir)
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	write := func(name string, content []byte) string {
		must(os.WriteFile(filepath.Join(dir, name), content, 0o600))
		return filepath.Join(dir, name)
	}
	authority, err := pki.NewAuthority("public", time.Now())
	must(err)
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	tag, err := name.NewTag(server.Listener.Addr().String() + "/team/slipway:1")
	must(err)
	programs := map[string][]byte{"amd64": standIn(elf.EM_X86_64), "arm64": standIn(elf.EM_AARCH64)}
	args := []string{"-name", tag.String(), "-authorities", write("ca", []byte(authority.Cert)), "-archive", filepath.Join(dir, "image.tar"), "-push"}
	must(run(t.Context(), append(args, write("one", programs["arm64"]), write("two", programs["amd64"]))))

	for arch := range programs {
		image, err := remote.Image(tag, remote.WithPlatform(ociv1.Platform{OS: "linux", Architecture: arch}))
		must(err)
		config, err := image.ConfigFile()
		must(err)
		files := map[string]string{}
		for entries := tar.NewReader(mutate.Extract(image)); ; {
			header, err := entries.Next()
			if errors.Is(err, io.EOF) {
				break
			}
			content, readErr := io.ReadAll(entries)
			must(errors.Join(err, readErr))
			files["/"+header.Name] = header.Linkname + string(content)
		}
		if config.Architecture != arch || config.Config.User != user || files[config.Config.Entrypoint[0]] != "slipway-linux-"+arch ||
			files["/etc/ssl/certs/ca-certificates.crt"] != authority.Cert {
			t.Errorf("%s: %+v with %q", arch, config, files)
		}
		for other, program := range programs {
			if files["/"+binDir+"slipway-linux-"+other] != string(program) {
				t.Errorf("the image for %s lacks the program for %s", arch, other)
			}
		}
	}
	for want, program := range map[string][]byte{"not a Linux binary": []byte("#!/bin/sh\n and so on"), "neither amd64 nor arm64": standIn(elf.EM_RISCV)} {
		if err := run(t.Context(), append(args, write("bad", program))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q: %v", want, err)
		}
	}
}
