// Package awsfake stands in for AWS on the loopback: with moto, and with a server of its own
// for the rules that moto lacks, which are delays, conflicts, client tokens, paging and throttling.
//
// That server's time is the number of requests that it has had, so no test of it depends on a clock.
package awsfake

import (
	"context"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"slipway.dev/slipway/pkg/drivers"
)

// The server's account, and the keys that it knows.
const (
	Account   = "111122223333"
	AccessKey = "AKIAEXAMPLEOWNER"
	SecretKey = "not-a-real-secret-key"
	// StrangerKey is of another account, which has nothing.
	StrangerKey = "AKIAEXAMPLESTRANGER"
	// RoleKey is what STS gives out.
	RoleKey = "ASIAEXAMPLEROLE"
)

const (
	// delay is how many requests any slow work lasts, and lag for how many a new thing is not shown.
	delay, lag = 14, 5
	pageSize   = 2
)

// Server is EKS, EC2 and STS in one region.
type Server struct {
	URL string

	mu       sync.Mutex
	now      int
	due      map[int][]func()
	faults   map[string][]Fault
	requests []Request
	replays  map[string]replay

	clusters  map[string]*Cluster
	failures  map[string]string
	instances []*Instance
}

// Request is one that the server has had.
type Request struct {
	// Action is its name in IAM, less the service's.
	Action, AccessKey, Body string
	// Code is that of its refusal, if it was refused.
	Code string
}

// Fault is a refusal.
type Fault struct {
	Status        int
	Code, Message string
	// RetryAfter is the value of that header.
	RetryAfter string
	// Late has the request carried out first, as when only its answer is lost.
	Late bool
}

func refuse(status int, code, format string, args ...any) *Fault {
	return &Fault{Status: status, Code: code, Message: fmt.Sprintf(format, args...)}
}

// replay is what a client token stands for.
type replay struct {
	request string
	answer  func() string
}

// Start returns a server that lasts as long as the test.
func Start(t testing.TB) *Server {
	s := &Server{due: map[int][]func(){}, faults: map[string][]Fault{}, replays: map[string]replay{}, clusters: map[string]*Cluster{}, failures: map[string]string{}}
	mux := http.NewServeMux()
	s.routeEKS(mux)
	mux.HandleFunc("POST /{$}", s.query)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	s.URL = server.URL
	return s
}

// Credential returns keys of the account.
func Credential() drivers.Credential {
	return drivers.Credential{"accessKey": []byte(AccessKey), "secretKey": []byte(SecretKey)}
}

// Context sends a driver's calls to an endpoint.
func Context(t testing.TB, endpoint string) context.Context {
	return drivers.WithCall(t.Context(), drivers.Call{Endpoint: endpoint})
}

// Refuse gives each of the next requests for an action one of the faults.
func (s *Server) Refuse(action string, faults ...Fault) {
	s.Edit(func() { s.faults[action] = append(s.faults[action], faults...) })
}

// FailNext lets the next work that an action starts end in a failure with that code.
func (s *Server) FailNext(action, code string) { s.Edit(func() { s.failures[action] = code }) }

func (s *Server) failure(action string) string {
	defer delete(s.failures, action)
	return s.failures[action]
}

// Edit lets a test read or change what the server holds.
func (s *Server) Edit(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
}

// Requests returns those whose action starts with a prefix.
func (s *Server) Requests(prefix string) (requests []Request) {
	s.Edit(func() {
		requests = slices.DeleteFunc(slices.Clone(s.requests), func(r Request) bool { return !strings.HasPrefix(r.Action, prefix) })
	})
	return requests
}

func (s *Server) tick() {
	s.now++
	for _, work := range s.due[s.now] {
		work()
	}
	delete(s.due, s.now)
}

func (s *Server) after(requests int, work func()) {
	s.due[s.now+requests] = append(s.due[s.now+requests], work)
}

var signedBy = regexp.MustCompile(`Credential=(\w+)/`)

// serve does what is the same for every action.
func (s *Server) serve(w http.ResponseWriter, r *http.Request, request Request, do func(Request) (string, *Fault), word func(Fault) string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tick()
	if found := signedBy.FindStringSubmatch(r.Header.Get("Authorization")); found != nil {
		request.AccessKey = found[1]
	}
	var answer string
	var fault *Fault
	switch waiting := s.faults[request.Action]; {
	case !slices.Contains([]string{AccessKey, StrangerKey, RoleKey}, request.AccessKey) && request.Action != "AssumeRoleWithWebIdentity":
		fault = refuse(http.StatusForbidden, "UnrecognizedClientException", "unknown key")
	case len(waiting) > 0:
		if fault, s.faults[request.Action] = &waiting[0], waiting[1:]; fault.Late {
			_, _ = do(request)
		}
	default:
		answer, fault = do(request)
	}
	if fault != nil {
		if request.Code, answer = fault.Code, word(*fault); fault.RetryAfter != "" {
			w.Header().Set("Retry-After", fault.RetryAfter)
		}
		w.Header().Set("X-Amzn-Errortype", fault.Code)
		w.WriteHeader(fault.Status)
	}
	s.requests = append(s.requests, request)
	_, _ = io.WriteString(w, answer)
}

// once carries out a request only the first time that its token is seen.
func (s *Server) once(token, request, mismatch string, do func() (func() string, *Fault)) (string, *Fault) {
	earlier, seen := s.replays[token]
	switch {
	case len(token) > 64:
		return "", refuse(http.StatusBadRequest, "InvalidParameterValue", "the token is too long")
	case seen && earlier.request != request:
		return "", refuse(http.StatusBadRequest, mismatch, "the token was used with other parameters")
	case seen:
		return earlier.answer(), nil
	}
	answer, fault := do()
	if fault != nil {
		return "", fault
	}
	if token != "" {
		s.replays[token] = replay{request, answer}
	}
	return answer(), nil
}

func page[T any](all []T, token string) (items []T, next string) {
	from, _ := strconv.Atoi(token)
	if all = all[min(from, len(all)):]; len(all) > pageSize {
		return all[:pageSize], strconv.Itoa(from + pageSize)
	}
	return all, ""
}

func asJSON[T any](key string, value T) string {
	text, _ := json.Marshal(map[string]T{key: value})
	return string(text)
}

func asXML[T any](element string, value T) string {
	var text strings.Builder
	_ = xml.NewEncoder(&text).EncodeElement(value, xml.StartElement{Name: xml.Name{Local: element}})
	return text.String()
}
