package snapshot

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"slipway.dev/slipway/internal/dialpolicy"
	"slipway.dev/slipway/internal/egress"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Bucket is where one cluster's snapshots are in S3. Its Folder ends in the cluster's name.
type Bucket struct {
	v1.S3
	AccessKey string `json:"accessKey"`
	SecretKey string `json:"secretKey"`
	// Route is no part of a plan. A node has it from a file of its own.
	Route egress.Route `json:"-"`
}

// Check says what is wrong with the bucket as it is written down.
func (b Bucket) Check() error {
	if err := s3utils.CheckValidBucketName(b.Bucket); err != nil {
		return fmt.Errorf("bucket: %w", err)
	}
	return b.with(func(*minio.Client) error { return nil })
}

// with never looks for credentials of the machine's own.
func (b Bucket) with(do func(*minio.Client) error) error {
	transport, err := minio.DefaultTransport(!b.PlainHTTP)
	if err != nil {
		return err
	}
	defer transport.CloseIdleConnections()
	dialpolicy.Guard(transport)
	if b.CACert != "" && !b.PlainHTTP {
		transport.TLSClientConfig.RootCAs = x509.NewCertPool()
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(b.CACert)) || strings.Contains(b.CACert, "PRIVATE KEY") {
			return errors.New("caCert: it must hold PEM certificates and no key")
		}
	}
	b.Route.Configure(transport)
	client, err := minio.New(cmp.Or(b.Endpoint, "s3.amazonaws.com"), &minio.Options{
		Creds: credentials.NewStaticV4(b.AccessKey, b.SecretKey, ""), Secure: !b.PlainHTTP, Region: b.Region, Transport: transport, MaxRetries: 3,
	})
	if err != nil || strings.ContainsAny(b.Endpoint, "@/") {
		return errors.New("endpoint: it must be a host, with a port or without, and no scheme")
	}
	return do(client)
}

func (b Bucket) object(name string) string {
	return strings.TrimLeft(path.Join(b.Folder, name+Suffix), "/")
}

// URL says where a snapshot is.
func (b Bucket) URL(name string) string { return "s3://" + b.Bucket + "/" + b.object(name) }

// Put uploads a file. The server checks each part, and the object appears only once it is whole.
func (b Bucket) Put(ctx context.Context, name, file string) error {
	return b.with(func(client *minio.Client) error {
		_, err := client.FPutObject(ctx, b.Bucket, b.object(name), file, minio.PutObjectOptions{SendContentMd5: true, NumThreads: 1})
		return err
	})
}

// Read hands a snapshot's content to use. One that does not exist is fs.ErrNotExist.
func (b Bucket) Read(ctx context.Context, name string, use func(io.Reader) error) error {
	return b.with(func(client *minio.Client) error {
		content, _, _, err := minio.Core{Client: client}.GetObject(ctx, b.Bucket, b.object(name), minio.GetObjectOptions{})
		if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
			return fmt.Errorf("%s: %w", b.URL(name), fs.ErrNotExist)
		}
		if err != nil {
			return err
		}
		defer func() { _ = content.Close() }()
		return use(content)
	})
}

// Delete deletes a snapshot, if it exists.
func (b Bucket) Delete(ctx context.Context, name string) error {
	return b.with(func(client *minio.Client) error {
		return client.RemoveObject(ctx, b.Bucket, b.object(name), minio.RemoveObjectOptions{})
	})
}

// List returns the snapshots whose heads can be read. Those that are known are not read again.
func (b Bucket) List(ctx context.Context, known []Manifest) (all []Manifest, err error) {
	byName, prefix := map[string]Manifest{}, strings.TrimSuffix(b.object("x"), "x"+Suffix)
	for _, m := range known {
		byName[m.Name] = m
	}
	err = b.with(func(client *minio.Client) error {
		for object := range client.ListObjectsIter(ctx, b.Bucket, minio.ListObjectsOptions{Prefix: prefix}) {
			name, ours := strings.CutSuffix(strings.TrimPrefix(object.Key, prefix), Suffix)
			if m, ok := byName[name]; ok && ours {
				all = append(all, m)
			} else if object.Err != nil {
				return object.Err
			} else if ours && CheckName(name) == nil {
				err := b.Read(ctx, name, func(content io.Reader) error {
					r, err := Open(content)
					if err == nil {
						r.Name = name
						all = append(all, r.Manifest)
					}
					return err
				})
				if err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, fs.ErrNotExist) {
					return fmt.Errorf("%s: %w", b.URL(name), err)
				}
			}
		}
		return ctx.Err()
	})
	return all, err
}
