// Package reply keeps what a server has sent out of error messages.
//
// A tenant names the servers of imported clusters, buckets, charts and pins, and reads the errors in a status.
// An error that quoted the reply would let the tenant read whatever the management server can reach.
package reply

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
)

// safeError has a message that quotes no server. Its cause is kept for errors.Is and errors.As.
type safeError struct {
	message string
	cause   error
}

func (e safeError) Error() string { return e.message }
func (e safeError) Unwrap() error { return e.cause }

// Errorf returns an error whose message Hide keeps. The arguments must not contain anything that a server sent.
func Errorf(format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	return safeError{err.Error(), err}
}

// Replace returns an error with the same causes and another message, which Hide keeps.
func Replace(err error, message string) error { return safeError{message, err} }

// Status returns a status code with its standard text, in place of the text that the server chose.
func Status(code int) string {
	return strings.TrimSpace(strconv.Itoa(code) + " " + http.StatusText(code))
}

// Hide replaces the message of an error from an HTTP client. It describes known causes and drops every other message,
// because net/http and the decoders quote status lines, headers, redirects and bodies.
func Hide(err error) error {
	if err == nil {
		return nil
	}
	return safeError{describe(err), err}
}

func describe(err error) string {
	if safe, ok := errors.AsType[safeError](err); ok {
		return safe.message
	}
	if Has[*net.DNSError](err) {
		return "the server's name cannot be resolved"
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return network.Error()
	}
	switch {
	case Has[x509.UnknownAuthorityError](err):
		return "the server's certificate is signed by an unknown authority"
	case Has[x509.HostnameError](err):
		return "the server's certificate is for another name"
	case Has[*tls.CertificateVerificationError](err):
		return "the server's certificate has expired or is not valid"
	case Has[tls.RecordHeaderError](err), errors.Is(err, http.ErrSchemeMismatch):
		return "the server does not speak TLS"
	case errors.Is(err, context.Canceled):
		return "the request was canceled"
	case timedOut(err):
		return "the server did not answer in time"
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return "the server closed the connection"
	}
	return "the server gave no valid reply"
}

func timedOut(err error) bool {
	network, ok := errors.AsType[net.Error](err)
	return ok && network.Timeout() || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded)
}

// Has reports whether an error's chain contains an error of type E.
func Has[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// Transport hides the errors of a transport and of its response bodies, and replaces each status text with the standard one.
// The caller must still guard the content of the bodies, and the errors that an http.Client returns for a redirect.
type Transport struct{ Next http.RoundTripper }

// RoundTrip implements http.RoundTripper.
func (t Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.Next.RoundTrip(request)
	if err != nil {
		return nil, Hide(err)
	}
	response.Status = Status(response.StatusCode)
	// After a protocol upgrade the body is the connection, which the caller also writes to.
	if response.StatusCode != http.StatusSwitchingProtocols {
		response.Body = body{response.Body}
	}
	return response, nil
}

// WrappedRoundTripper lets client-go close the idle connections of the transport.
func (t Transport) WrappedRoundTripper() http.RoundTripper { return t.Next }

type body struct{ io.ReadCloser }

func (b body) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		return n, io.EOF
	}
	return n, Hide(err)
}
