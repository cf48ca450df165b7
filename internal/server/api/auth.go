package api

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net/http"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/server/api/wire"
	"slipway.dev/slipway/internal/service"
	"slipway.dev/slipway/internal/sys/buildinfo"
)

const (
	sessionLifetime = 8 * time.Hour
	// callerLifetime is how long a caller's name is cached. The management cluster still checks each request.
	callerLifetime = 30 * time.Second
	// requestedWith is a header that no page of another origin can set. It must come with a change that a cookie authorizes.
	requestedWith = "X-Requested-With"
)

var errNoCredential = refuse(wire.Unauthorized, "log in, or send a token as `Authorization: Bearer TOKEN`")

// identity is a token of the management cluster, or else a person whom the OIDC issuer has vouched for.
type identity struct {
	Token  string   `json:"token,omitempty"`
	User   string   `json:"user,omitempty"`
	Groups []string `json:"groups,omitempty"`
}

func (i identity) key() [sha256.Size]byte { return sha256.Sum256(fmt.Appendf(nil, "%q", i)) }

// caller is who a request acts as.
type caller struct {
	user    string
	groups  []string
	service *service.Service
}

func equal(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

func (a *API) authenticate(ctx context.Context, r *http.Request) (caller, error) {
	if header := r.Header.Get("Authorization"); header != "" {
		scheme, token, _ := strings.Cut(header, " ")
		if !strings.EqualFold(scheme, "Bearer") {
			return caller{}, errNoCredential
		}
		return a.bearer(ctx, r, token)
	}
	if a.local != nil {
		return caller{}, errNoCredential
	}
	cookie, ok := readCookie[identity](a.keys, r, sessionCookie)
	who := cookie.Value
	switch {
	case !ok || who.Token == "" && a.provider == nil:
		return caller{}, errNoCredential
	case r.Method != http.MethodGet && r.Method != http.MethodHead && r.Header.Get(requestedWith) == "":
		return caller{}, refuse(wire.Forbidden, "a change that a session's cookie authorizes needs the header %s", requestedWith)
	case who.Token != "":
		a.proven.Add(who.key(), true)
		return a.bearer(ctx, r, who.Token)
	}
	return a.callerOf(ctx, r, who)
}

func (a *API) bearer(ctx context.Context, r *http.Request, token string) (caller, error) {
	switch token = strings.TrimSpace(token); {
	case token == "" || strings.ContainsFunc(token, func(c rune) bool { return c <= ' ' || c > '~' }):
		return caller{}, refuse(wire.Unauthorized, "that is not a token: it is empty, or has spaces or line breaks in it")
	case a.local != nil && !equal(token, a.local.token):
		return caller{}, refuse(wire.Unauthorized, "open the link that `slipway ui` prints")
	case a.local != nil && a.local.loggedIn.Err() != nil:
		return caller{}, refuse(wire.Unauthorized, "you have logged out; start `slipway ui` again for another link")
	case a.provider != nil && a.provider.claimsToHaveIssued(token):
		who, _, err := a.provider.verify(ctx, token)
		if err != nil {
			return caller{}, err
		}
		return a.callerOf(ctx, r, who)
	}
	return a.callerOf(ctx, r, identity{Token: token})
}

// callerOf creates a client with an identity's permissions and none of the server's, and asks the management cluster for the user's name.
func (a *API) callerOf(ctx context.Context, r *http.Request, who identity) (caller, error) {
	key := who.key()
	if known, ok := a.callers.Get(key); ok {
		return known.(caller), nil
	}
	if _, proven := a.proven.Get(key); !proven && who.Token != "" && !a.limits.newcomers.allow(address(r)) {
		return caller{}, errRate
	}
	config := rest.CopyConfig(a.options.Client.Config)
	switch {
	case a.local != nil:
	case who.Token != "":
		config = rest.AnonymousClientConfig(config)
		config.BearerToken = who.Token
	case who.User != "":
		config.Impersonate = rest.ImpersonationConfig{UserName: who.User, Groups: who.Groups}
	default:
		return caller{}, errNoCredential
	}
	c, err := client.New(config)
	if err != nil {
		return caller{}, err
	}
	review, err := c.Kube.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return caller{}, err
	}
	user := review.Status.UserInfo
	if user.Username == "" || user.Username == "system:anonymous" {
		return caller{}, errNoCredential
	}
	found := caller{user.Username, user.Groups, a.serviceFor(c)}
	a.callers.Add(key, found, callerLifetime)
	a.proven.Add(key, true)
	return found, nil
}

// cookieSession returns the session whose cookie the request has.
func (c *call) cookieSession() (session, bool) {
	if c.api.local != nil {
		return session{}, false
	}
	cookie, ok := readCookie[identity](c.api.keys, c.r, sessionCookie)
	return session{ID: cookie.id, User: digest([]byte(c.user)), Expires: cookie.Ends.UnixMilli()}, ok
}

// authorizingSession is cookieSession for a request that has no other credential.
func (c *call) authorizingSession() (session, bool) {
	if c.r.Header.Get("Authorization") != "" {
		return session{}, false
	}
	return c.cookieSession()
}

// identify finds the caller. A cookie that has been logged out counts as anonymous, so it does not use up its owner's rate limit.
func (c *call) identify() (err error) {
	if c.caller, err = c.api.authenticate(c.ctx, c.r); err != nil {
		return err
	}
	if own, ok := c.authorizingSession(); ok && c.api.sessions.knownToHaveEnded(own) {
		c.caller = caller{}
		return errLoggedOut
	}
	return nil
}

// joinSession ties the request to the session that authorizes it, if any: it is refused or cancelled once that has ended.
func (c *call) joinSession() error {
	if c.api.local != nil {
		stop := context.AfterFunc(c.api.local.loggedIn, c.cancel)
		c.leaveSession = func() { stop() }
		return nil
	}
	own, ok := c.authorizingSession()
	if !ok {
		return nil
	}
	done, err := c.api.sessions.admit(c.ctx, own, c.cancel)
	if err != nil {
		c.caller = caller{}
		return err
	}
	expiry := time.AfterFunc(time.Until(time.UnixMilli(own.Expires)), c.cancel)
	c.leaveSession = func() {
		expiry.Stop()
		done()
	}
	return nil
}

func (c *call) session() wire.Session {
	s := wire.Session{User: c.user, Groups: c.groups, Methods: []string{"token"}}
	if c.api.local != nil {
		s.Methods = []string{"link"}
	} else if c.api.provider != nil {
		s.Methods = append(s.Methods, "oidc")
	}
	if c.user != "" {
		s.Version = buildinfo.Version()
	}
	return s
}

func getSession(c *call) error { return send(c, c.session()) }

func logIn(c *call) error {
	c.caller = caller{}
	login, err := receive[wire.Login](c)
	if err != nil {
		return err
	}
	// Cookies are shared with every port of localhost, and so the local UI keeps a token.
	if own := c.api.local; own != nil {
		if code := own.code.Load(); code == nil || !equal(*code, login.Code) || !own.code.CompareAndSwap(code, nil) {
			return refuse(wire.Unauthorized, "this link has been used; start `slipway ui` again for another")
		}
		if c.caller, err = c.api.bearer(c.ctx, c.r, own.token); err != nil {
			return err
		}
		session := c.session()
		session.Token = own.token
		return send(c, session)
	}
	if c.caller, err = c.api.bearer(c.ctx, c.r, login.Token); err != nil {
		return err
	}
	// A cookie that every request would refuse is not worth setting, and the person should learn why.
	if _, _, err := c.api.sessions.read(c.ctx); err != nil {
		return err
	}
	if err := setCookie(c.api.keys, c.w, c.r, sessionCookie, identity{Token: strings.TrimSpace(login.Token)}, sessionLifetime); err != nil {
		return err
	}
	return send(c, c.session())
}

// logOut clears the cookie only once the logout is stored, so that one which has failed can be tried again.
func logOut(c *call) error {
	// The logout ends all of the session's requests, and this is one of them.
	end(&c.leaveSession)
	if c.api.local != nil && c.user != "" {
		c.api.local.logOut()
	}
	if own, ok := c.cookieSession(); ok {
		err := c.api.sessions.end(c.ctx, own)
		if err != nil && describe(err).Reason != wire.Unauthorized {
			return err
		}
	}
	clearCookie(c.w, c.r, sessionCookie, 0)
	anonymous := call{api: c.api}
	return send(c, anonymous.session())
}
