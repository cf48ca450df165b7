package snapshot

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"slices"
)

// ShortestKey is the minimum length of a key. There is no key stretching, so the key must be random.
const ShortestKey = 24

// ErrWrongKey means that a snapshot cannot be decrypted with a key.
var ErrWrongKey = errors.New("it was made with another key, or is damaged")

func derive(key, purpose string) []byte {
	// hkdf.Key fails only for an excessive length.
	derived, _ := hkdf.Key(sha256.New, []byte(key), nil, "slipway snapshot "+purpose, 32)
	return derived
}

func sealer(key string) cipher.AEAD {
	// These fail only for an invalid key length.
	block, _ := aes.NewCipher(derive(key, "encryption"))
	gcm, _ := cipher.NewGCM(block)
	return gcm
}

// Seal encrypts a value. The nonce is derived from the value, so that an unchanged value does not change a node config.
func Seal[T any](key string, value T) ([]byte, error) {
	plain, err := json.Marshal(value)
	mac, gcm := hmac.New(sha256.New, derive(key, "nonce")), sealer(key)
	mac.Write(plain)
	nonce := mac.Sum(nil)[:gcm.NonceSize()]
	return gcm.Seal(slices.Clone(nonce), nonce, plain, nil), err
}

// Unseal decrypts a value that Seal encrypted.
func Unseal[T any](key string, sealed []byte) (value T, err error) {
	gcm := sealer(key)
	if len(sealed) < gcm.NonceSize() {
		return value, ErrWrongKey
	}
	plain, err := gcm.Open(nil, sealed[:gcm.NonceSize()], sealed[gcm.NonceSize():], nil)
	if err != nil {
		return value, ErrWrongKey
	}
	err = json.Unmarshal(plain, &value)
	return value, err
}
