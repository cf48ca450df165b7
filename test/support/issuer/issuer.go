// Package issuer is an OpenID Connect provider for tests. It serves TLS with its own CA, and logs in the user that the test has named,
// without a login page.
package issuer

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"slipway.dev/slipway/internal/security/pki"
)

// The only client that the issuer knows.
const (
	ClientID     = "slipway"
	ClientSecret = "the-test-client-secret"
)

// Options configure an issuer's address and certificate. The zero value uses a free port on 127.0.0.1.
type Options struct {
	Listener net.Listener
	// Host is the name or address in the issuer's URL and certificate, if it differs from the listener's.
	Host string
	// Authority is the CA that signs the issuer's certificate. If it is empty, one is created.
	Authority pki.Pair
}

// Claims are the claims of an ID token. Token fills in the first four if they are empty.
type Claims struct {
	Issuer        string   `json:"iss"`
	Audience      string   `json:"aud"`
	Subject       string   `json:"sub"`
	Expiry        int64    `json:"exp"`
	Nonce         string   `json:"nonce,omitempty"`
	Email         string   `json:"email,omitempty"`
	EmailVerified *bool    `json:"email_verified,omitempty"`
	Groups        []string `json:"groups,omitempty"`
}

// Issuer is an OpenID Connect provider that runs until its test ends.
type Issuer struct {
	URL string
	// CA is the PEM certificate of the issuer's CA.
	CA string

	key    *rsa.PrivateKey
	signer jose.Signer
	mu     sync.Mutex
	next   Claims
	grants map[string]grant
}

type grant struct {
	claims    Claims
	challenge string
}

// Start starts an issuer.
func Start(t testing.TB, options Options) *Issuer {
	t.Helper()
	var err error
	must := func() {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	if options.Listener == nil {
		options.Listener, err = net.Listen("tcp", "127.0.0.1:0")
		must()
	}
	if options.Authority.Cert == "" {
		options.Authority, err = pki.NewAuthority("test-issuer-ca", time.Now())
		must()
	}
	host, port, _ := net.SplitHostPort(options.Listener.Addr().String())
	if options.Host != "" {
		host = options.Host
	}
	pair, err := options.Authority.Issue(pki.Subject{CommonName: "issuer", Hosts: []string{host}}, time.Now())
	must()
	certificate, err := tls.X509KeyPair([]byte(pair.Cert), []byte(pair.Key))
	must()
	i := &Issuer{URL: "https://" + net.JoinHostPort(host, port), CA: options.Authority.Cert, grants: map[string]grant{}}
	i.key, err = rsa.GenerateKey(rand.Reader, 2048)
	must()
	i.signer, err = jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: jose.JSONWebKey{Key: i.key, KeyID: "test"}}, nil)
	must()

	mux := http.NewServeMux()
	mux.HandleFunc("GET /.well-known/openid-configuration", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, map[string]string{"issuer": i.URL, "authorization_endpoint": i.URL + "/authorize", "token_endpoint": i.URL + "/token", "jwks_uri": i.URL + "/keys"})
	})
	mux.HandleFunc("GET /keys", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: i.key.Public(), KeyID: "test", Algorithm: string(jose.RS256), Use: "sig"}}})
	})
	mux.HandleFunc("GET /authorize", i.authorize)
	mux.HandleFunc("POST /token", i.exchange)
	server := &http.Server{
		Handler: mux, TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}}, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0),
	}
	go func() { _ = server.ServeTLS(options.Listener, "", "") }()
	t.Cleanup(func() { _ = server.Close() })
	return i
}

func reply[T any](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value)
}

// Token returns a signed ID token.
func (i *Issuer) Token(claims Claims) string {
	for field, value := range map[*string]string{&claims.Issuer: i.URL, &claims.Audience: ClientID, &claims.Subject: "id-of-" + claims.Email} {
		if *field == "" {
			*field = value
		}
	}
	if claims.Expiry == 0 {
		claims.Expiry = time.Now().Add(time.Hour).Unix()
	}
	// None of these calls can fail for such claims and a key that Start created.
	payload, _ := json.Marshal(claims)
	signed, _ := i.signer.Sign(payload)
	token, _ := signed.CompactSerialize()
	return token
}

// LogIn sets the user that later browser logins are authenticated as.
func (i *Issuer) LogIn(claims Claims) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.next = claims
}

func (i *Issuer) authorize(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	if query.Get("client_id") != ClientID || query.Get("code_challenge_method") != "S256" {
		http.Error(w, "unknown client, or no PKCE", http.StatusBadRequest)
		return
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	code, claims := rand.Text(), i.next
	if claims.Nonce == "" {
		claims.Nonce = query.Get("nonce")
	}
	i.grants[code] = grant{claims, query.Get("code_challenge")}
	http.Redirect(w, r, query.Get("redirect_uri")+"?"+url.Values{"code": {code}, "state": {query.Get("state")}}.Encode(), http.StatusFound)
}

func (i *Issuer) exchange(w http.ResponseWriter, r *http.Request) {
	i.mu.Lock()
	defer i.mu.Unlock()
	_, secret, _ := r.BasicAuth()
	granted, proof := i.grants[r.FormValue("code")], sha256.Sum256([]byte(r.FormValue("code_verifier")))
	if secret != ClientSecret || granted.challenge != base64.RawURLEncoding.EncodeToString(proof[:]) {
		http.Error(w, "invalid_grant", http.StatusBadRequest)
		return
	}
	delete(i.grants, r.FormValue("code"))
	reply(w, map[string]string{"access_token": rand.Text(), "token_type": "Bearer", "id_token": i.Token(granted.claims)})
}
