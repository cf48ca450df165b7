// Package jsonhash identifies a value by the SHA-256 hash of its JSON encoding.
//
// These hashes are stored in Secrets, in labels and on nodes, and a different hash means a rollout or a restart.
// So the encoding must never change, down to its final newline.
package jsonhash

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"hash"
)

// Digest is the hash of a value.
type Digest [sha256.Size]byte

// Of hashes a value, which must hold nothing that JSON cannot encode.
func Of[T any](value T) Digest { return sum(sha256.New(), value) }

// Keyed is like Of but computes an HMAC, so that a reader without the key cannot test guesses at a secret in the value.
func Keyed[T any](key []byte, value T) Digest { return sum(hmac.New(sha256.New, key), value) }

// Hex returns the first n bytes of the digest as 2n hexadecimal digits.
func (d Digest) Hex(n int) string { return hex.EncodeToString(d[:n]) }

// String returns the whole digest in hexadecimal.
func (d Digest) String() string { return d.Hex(len(d)) }

func sum[T any](h hash.Hash, value T) Digest {
	// Callers pass only values that JSON can encode, and writing to a hash never fails.
	_ = json.NewEncoder(h).Encode(value)
	return Digest(h.Sum(nil))
}
