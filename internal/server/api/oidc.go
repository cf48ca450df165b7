package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/sirupsen/logrus"
	"golang.org/x/net/http/httpproxy"
	"golang.org/x/oauth2"

	"slipway.dev/slipway/internal/server/api/wire"
	"slipway.dev/slipway/internal/service"
	"slipway.dev/slipway/internal/text/textfile"
)

const callbackPath = "/auth/callback"

// OIDC says how people log in through an OpenID Connect provider.
type OIDC struct {
	Issuer, ClientID string
	// ClientSecretFile is read at each login, so that the secret can be rotated.
	ClientSecretFile string
	// CAFile holds certificate authorities (CAs) to trust in addition to the system's.
	CAFile                     string
	UsernameClaim, GroupsClaim string
	// Prefix is put before the names of users and groups.
	Prefix string
	Scopes []string
}

type provider struct {
	OIDC
	callback string
	client   *http.Client
	// found stays nil until the issuer has answered. The server starts without it.
	found atomic.Pointer[oidc.Provider]
}

func newProvider(options OIDC, public *url.URL) (*provider, error) {
	if issuer, err := url.Parse(options.Issuer); err != nil || issuer.Scheme != "https" || issuer.Host == "" {
		return nil, errors.New("--oidc-issuer takes an https URL")
	}
	if public == nil || options.ClientID == "" {
		return nil, errors.New("--oidc-issuer needs --oidc-client-id, and --api-url for people to come back to")
	}
	transport, proxy := http.DefaultTransport.(*http.Transport).Clone(), httpproxy.FromEnvironment().ProxyFunc()
	transport.Proxy = func(r *http.Request) (*url.URL, error) { return proxy(r.URL) }
	if options.CAFile != "" {
		text, err := textfile.Read(options.CAFile, 4<<20)
		if err != nil {
			return nil, fmt.Errorf("--oidc-ca-file: %w", err)
		}
		system, _ := x509.SystemCertPool()
		if transport.TLSClientConfig = (&tls.Config{RootCAs: cmp.Or(system, x509.NewCertPool())}); !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("--oidc-ca-file: %s holds no PEM certificate", options.CAFile)
		}
	}
	p := &provider{OIDC: options, callback: public.JoinPath(callbackPath).String(), client: &http.Client{Transport: transport, Timeout: 20 * time.Second}}
	_, err := p.secret()
	return p, err
}

func (p *provider) secret() (string, error) {
	if p.ClientSecretFile == "" {
		return "", nil
	}
	text, err := textfile.Read(p.ClientSecretFile, 1<<20)
	if err != nil {
		return "", fmt.Errorf("--oidc-client-secret-file: %w", err)
	}
	return strings.TrimSpace(string(text)), nil
}

func (p *provider) discover(ctx context.Context) (*oidc.Provider, error) {
	if found := p.found.Load(); found != nil {
		return found, nil
	}
	found, err := oidc.NewProvider(oidc.ClientContext(ctx, p.client), p.Issuer)
	if err != nil {
		return nil, refuse(wire.Unavailable, "the issuer %s cannot be asked: %.500v", p.Issuer, err)
	}
	p.found.Store(found)
	return found, nil
}

func (p *provider) config(ctx context.Context) (*oauth2.Config, error) {
	found, err := p.discover(ctx)
	if err != nil {
		return nil, err
	}
	secret, err := p.secret()
	scopes := slices.Compact(slices.Sorted(slices.Values(append([]string{oidc.ScopeOpenID, "email", "profile"}, p.Scopes...))))
	return &oauth2.Config{ClientID: p.ClientID, ClientSecret: secret, Endpoint: found.Endpoint(), RedirectURL: p.callback, Scopes: scopes}, err
}

// claimsToHaveIssued only decides who verifies a token. A token for another client may be one that the management cluster accepts.
func (p *provider) claimsToHaveIssued(token string) bool {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return false
	}
	var claims struct {
		Issuer   string       `json:"iss"`
		Audience jwt.Audience `json:"aud"`
	}
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	return err == nil && json.Unmarshal(payload, &claims) == nil && claims.Issuer == p.Issuer && claims.Audience.Contains(p.ClientID)
}

// verify returns whom an ID token is for, and its nonce.
func (p *provider) verify(ctx context.Context, text string) (who identity, nonce string, err error) {
	found, err := p.discover(ctx)
	if err != nil {
		return who, "", err
	}
	var claims map[string]json.RawMessage
	token, err := found.Verifier(&oidc.Config{ClientID: p.ClientID}).Verify(ctx, text)
	if err == nil {
		err = token.Claims(&claims)
	}
	if err == nil {
		who, err = p.identify(claims)
	}
	if err != nil {
		return identity{}, "", refuse(wire.Unauthorized, "the ID token is refused: %.300v", err)
	}
	return who, token.Nonce, nil
}

// identify never yields one of Kubernetes' own names, such as system:masters.
func (p *provider) identify(claims map[string]json.RawMessage) (who identity, err error) {
	usable := func(name string) bool {
		return name != "" && name == strings.TrimSpace(name) && !strings.HasPrefix(strings.TrimSpace(p.Prefix+name), "system:") &&
			!strings.ContainsFunc(name, func(c rune) bool { return c < ' ' || c == 0x7f })
	}
	var name, one string
	var groups []string
	if json.Unmarshal(claims[p.UsernameClaim], &name) != nil || !usable(name) {
		return who, fmt.Errorf("its claim %q is missing, or is no name for a user", p.UsernameClaim)
	}
	if verified, stated := claims["email_verified"]; stated && p.UsernameClaim == "email" && strings.Trim(string(verified), `"`) != "true" {
		return who, errors.New("the issuer has not verified its email address")
	}
	if json.Unmarshal(claims[p.GroupsClaim], &groups) != nil && json.Unmarshal(claims[p.GroupsClaim], &one) == nil {
		groups = []string{one}
	}
	who.User = p.Prefix + name
	for _, group := range groups {
		if usable(group) {
			who.Groups = append(who.Groups, p.Prefix+group)
		}
	}
	return who, nil
}

// attempt ties the issuer's answer to the browser that started the login.
type attempt struct{ State, Nonce, Verifier string }

func (a *API) startLogin(w http.ResponseWriter, r *http.Request) {
	if !a.limits.strangers.allow(address(r)) {
		fail(w, errRate)
		return
	}
	// The cookie has to be set where the issuer sends the browser back to. A proxy may rewrite the name, so this is done once.
	if !strings.EqualFold(r.Host, a.options.URL.Host) && !r.URL.Query().Has("moved") {
		http.Redirect(w, r, a.options.URL.JoinPath("/auth/login").String()+"?moved", http.StatusSeeOther)
		return
	}
	try := attempt{rand.Text(), rand.Text(), oauth2.GenerateVerifier()}
	config, err := a.provider.config(r.Context())
	if err == nil {
		err = setCookie(a.keys, w, r, loginCookie, try, 10*time.Minute)
	}
	if err != nil {
		logrus.WithError(err).Warn("A login cannot start")
		http.Redirect(w, r, "/?login=unavailable", http.StatusSeeOther)
		return
	}
	http.Redirect(w, r, config.AuthCodeURL(try.State, oidc.Nonce(try.Nonce), oauth2.S256ChallengeOption(try.Verifier)), http.StatusSeeOther)
}

// finishLogin passes only the kind of a failure to the page, so that a crafted link cannot make it show other text.
func (a *API) finishLogin(w http.ResponseWriter, r *http.Request) {
	if !a.limits.strangers.allow(address(r)) {
		fail(w, errRate)
		return
	}
	clearCookie(w, r, loginCookie, 0)
	who, err := a.redeem(r)
	if err == nil {
		_, err = a.callerOf(r.Context(), r, who)
	}
	if err == nil {
		err = setCookie(a.keys, w, r, sessionCookie, who, sessionLifetime)
	}
	logged, next := service.AuditEntry{User: who.User, Groups: who.Groups, Action: "logIn", Status: http.StatusOK}, "/"
	if err != nil {
		e := describe(err)
		logged.Status, logged.Detail, next = e.Status, e.Message, "/?login="+map[bool]string{true: "unavailable", false: "refused"}[e.Reason == wire.Unavailable]
	}
	a.audit.write(r, logged)
	http.Redirect(w, r, next, http.StatusSeeOther)
}

func (a *API) redeem(r *http.Request) (identity, error) {
	ctx, query := r.Context(), r.URL.Query()
	cookie, ok := readCookie[attempt](a.keys, r, loginCookie)
	try := cookie.Value
	switch {
	case !ok || !equal(try.State, query.Get("state")):
		return identity{}, refuse(wire.Unauthorized, "this browser has not started that login at %s, or has taken too long", a.options.URL)
	case query.Has("error"):
		return identity{}, refuse(wire.Unauthorized, "the issuer says %.100s: %.300s", query.Get("error"), query.Get("error_description"))
	}
	config, err := a.provider.config(ctx)
	if err != nil {
		return identity{}, err
	}
	answer, err := config.Exchange(oidc.ClientContext(ctx, a.provider.client), query.Get("code"), oauth2.VerifierOption(try.Verifier))
	if err != nil {
		return identity{}, refuse(wire.Unauthorized, "the issuer gives no token for the code: %.300v", err)
	}
	token, _ := answer.Extra("id_token").(string)
	who, nonce, err := a.provider.verify(ctx, token)
	if err == nil && !equal(nonce, try.Nonce) {
		return identity{}, refuse(wire.Unauthorized, "the ID token is that of another login")
	}
	return who, err
}
