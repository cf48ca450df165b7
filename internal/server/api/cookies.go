package api

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"time"

	"slipway.dev/slipway/internal/server/api/wire"
)

// cookie is a sealed value that the browser keeps, so that any replica can serve its next request.
type cookie struct {
	name     string
	sameSite http.SameSite
}

var (
	sessionCookie = cookie{"__Host-slipway-session", http.SameSiteStrictMode}
	// loginCookie has to come back with the browser from the issuer's site.
	loginCookie = cookie{"__Host-slipway-login", http.SameSiteLaxMode}
)

// A browser stores up to 4 KiB per cookie, and a user may have hundreds of groups.
const (
	partSize = 3800
	maxParts = 4
)

type envelope[T any] struct {
	Version int       `json:"v"`
	Ends    time.Time `json:"ends"`
	Value   T         `json:"value"`
}

func (c cookie) part(i int, value string, maxAge int) *http.Cookie {
	return &http.Cookie{Name: c.name + "-" + strconv.Itoa(i), Value: value, Path: "/", MaxAge: maxAge, Secure: true, HttpOnly: true, SameSite: c.sameSite}
}

func setCookie[T any](k *keys, w http.ResponseWriter, r *http.Request, c cookie, value T, lifetime time.Duration) error {
	plain, err := json.Marshal(envelope[T]{1, time.Now().Add(lifetime), value})
	if err != nil {
		return err
	}
	parts := slices.Collect(slices.Chunk(base64.RawURLEncoding.AppendEncode(nil, k.seal.Seal(nil, nil, plain, []byte(c.name))), partSize))
	if len(parts) > maxParts {
		return refuse(wire.TooLarge, "the token, or the list of groups, is too large for a browser to keep")
	}
	for i, part := range parts {
		http.SetCookie(w, c.part(i, string(part), int(lifetime.Seconds())))
	}
	// The end is marked, since a request from the issuer's site does not show which older parts there are.
	if len(parts) < maxParts {
		http.SetCookie(w, c.part(len(parts), "", -1))
	}
	clearCookie(w, r, c, len(parts)+1)
	return nil
}

// clearCookie removes the cookie's parts, starting at the given index.
func clearCookie(w http.ResponseWriter, r *http.Request, c cookie, from int) {
	for i := from; i < maxParts; i++ {
		if _, err := r.Cookie(c.part(i, "", 0).Name); err == nil {
			http.SetCookie(w, c.part(i, "", -1))
		}
	}
}

// opened is what a valid cookie holds.
type opened[T any] struct {
	envelope[T]
	// id is the same for every copy of the cookie.
	id string
}

func readCookie[T any](k *keys, r *http.Request, c cookie) (found opened[T], ok bool) {
	text := ""
	for i := range maxParts {
		part, err := r.Cookie(c.part(i, "", 0).Name)
		if err != nil {
			break
		}
		text += part.Value
	}
	sealed, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil {
		return found, false
	}
	var e envelope[T]
	plain, err := k.seal.Open(nil, nil, sealed, []byte(c.name))
	if err != nil || json.Unmarshal(plain, &e) != nil || e.Version != 1 || time.Now().After(e.Ends) {
		return found, false
	}
	return opened[T]{e, digest(sealed)}, true
}
