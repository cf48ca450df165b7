// This command is a Rancher-style cluster driver for tests. Its provider is the directory that its option names. It records each call in
// the file "calls", blocks in Create while the file "block" exists, and fails partway while the file "fail" exists.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc"

	pb "slipway.dev/slipway/internal/drivers/kontainer/kontainerpb"
)

type driver struct{ pb.UnimplementedDriverServer }

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:"+os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer()
	pb.RegisterDriverServer(server, driver{})
	log.Fatal(server.Serve(listener))
}

func note(dir, format string, values ...string) error {
	file, err := os.OpenFile(filepath.Join(dir, "calls"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, format, values)
	return errors.Join(err, file.Close())
}

func exists(dir, name string) bool {
	_, err := os.Stat(filepath.Join(dir, name))
	return err == nil
}

func (driver) GetCapabilities(context.Context, *pb.Nothing) (*pb.Nothing, error) {
	return &pb.Nothing{}, nil
}

func (driver) GetDriverCreateOptions(context.Context, *pb.Nothing) (*pb.Flags, error) {
	return &pb.Flags{ByName: map[string]*pb.Flag{
		"name": {Kind: "string"}, "provider-dir": {Kind: "string"}, "access-token": {Kind: "string", Secret: true},
		"node-count": {Kind: "int", Preset: &pb.Preset{Number: 3}}, "tags": {Kind: "stringSlice"}, "private": {Kind: "boolPtr"},
	}}, nil
}

func (driver) Create(_ context.Context, in *pb.Creation) (*pb.Record, error) {
	o, dir := in.Options, in.Options.Texts["providerDir"]
	if err := note(dir, "create", fmt.Sprintf("%.2s%d", o.Texts["displayName"], len(o.Texts["name"])), o.Texts["accessToken"],
		fmt.Sprint(o.Numbers["nodeCount"], o.Truths, o.Lists["tags"].GetItems()), in.Record.GetMetadata()["network"]); err != nil {
		return nil, err
	}
	for exists(dir, "block") {
		time.Sleep(20 * time.Millisecond)
	}
	record := &pb.Record{Metadata: map[string]string{"dir": dir, "network": "net-1", "state": `{"region": "north", "nodeCount": 99}`}}
	if exists(dir, "fail") {
		record.Failure = "out of quota with " + o.Texts["accessToken"]
	}
	return record, nil
}

func (driver) Update(_ context.Context, in *pb.Change) (*pb.Record, error) {
	o := in.Options
	return in.Record, note(in.Record.Metadata["dir"], "update", fmt.Sprint(o.Numbers["nodeCount"]), o.Texts["region"], o.Texts["network"])
}

// PostCheck takes the endpoint and the credentials from the file "access".
func (driver) PostCheck(_ context.Context, record *pb.Record) (*pb.Record, error) {
	text, err := os.ReadFile(filepath.Join(record.Metadata["dir"], "access"))
	return record, errors.Join(err, json.Unmarshal(text, record), note(record.Metadata["dir"], "check"))
}

func (driver) Remove(_ context.Context, record *pb.Record) (*pb.Nothing, error) {
	return &pb.Nothing{}, note(record.Metadata["dir"], "remove", record.Metadata["network"])
}
