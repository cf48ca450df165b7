package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"
	strictjson "sigs.k8s.io/json"

	"slipway.dev/slipway/internal/server/api/wire"
	"slipway.dev/slipway/internal/service"
	"slipway.dev/slipway/internal/service/manifest"
	"slipway.dev/slipway/internal/text/naming"
	"slipway.dev/slipway/internal/text/textfile"
)

// call is one request on its way through a route.
type call struct {
	api   *API
	route route
	w     http.ResponseWriter
	r     *http.Request
	ctx   context.Context
	// cancel ends ctx, and leaveSession keeps a logout from doing so.
	cancel       context.CancelFunc
	leaveSession func()
	memory       reservation
	// caller is empty on a public route that is called without a credential.
	caller
	// name is that of the object, also if the body gave it.
	namespace, name string
	dryRun          bool
	// detail is for the audit log.
	detail string
}

func (a *API) serve(w http.ResponseWriter, r *http.Request, route route) {
	ctx, cancel := context.WithTimeout(r.Context(), cmp.Or(route.timeout, requestTimeout))
	defer cancel()
	c := &call{api: a, route: route, w: w, r: r, ctx: ctx, cancel: cancel, namespace: r.PathValue("namespace"), name: r.PathValue("name")}
	defer c.memory.release()
	defer end(&c.leaveSession)
	err := c.admit()
	if err == nil && (!route.onLeader || !c.forward()) {
		err = route.handle(c)
	}
	status := route.success()
	if err != nil {
		c.memory.finishWork()
		status = fail(w, err)
	}
	if route.audited && !c.dryRun && status != http.StatusTooManyRequests {
		a.audit.write(r, service.AuditEntry{
			User: c.user, Groups: c.groups, Action: route.id, Namespace: c.namespace, Name: c.name, Detail: c.detail, Status: status,
		})
	}
}

// admit identifies the caller, and runs the checks that all routes share.
func (c *call) admit() (err error) {
	var flagErr error
	c.dryRun, flagErr = c.flag("dryRun")
	err = c.identify()
	if !c.withinRate() {
		return errRate
	}
	if err == nil {
		err = c.joinSession()
	}
	c.memory = reservation{from: c.api.limits.memory, caller: cmp.Or(c.user, address(c.r))}
	if err != nil && (!c.route.public || describe(err).Reason != wire.Unauthorized) {
		return err
	}
	for _, name := range c.route.pathParameters() {
		if value := c.r.PathValue(name); len(content.IsDNS1123Subdomain(value)) > 0 {
			return service.Invalid(name, fmt.Sprintf("%.80q is not a name that Kubernetes takes", value))
		}
	}
	// A typo in dryRun must not make a change.
	query, err := url.ParseQuery(c.r.URL.RawQuery)
	if err != nil {
		return refuse(wire.BadRequest, "the query cannot be read: %.100v", err)
	}
	for name, values := range query {
		if !slices.Contains(c.route.query, name) {
			return service.Invalid(fmt.Sprintf("%.80s", name), "unknown parameter"+naming.Suggest(name, c.route.query))
		} else if len(values) > 1 {
			return service.Invalid(name, "is given twice")
		}
	}
	return flagErr
}

// withinRate counts a request. Logouts are counted separately, so that whoever floods the server with a stolen cookie cannot prevent one.
func (c *call) withinRate() bool {
	limits := c.api.limits
	switch {
	case c.user == "":
		return limits.strangers.allow(address(c.r))
	case c.route.id == "logOut":
		return limits.logouts.allow(c.user)
	}
	return limits.users.allow(c.user)
}

func (c *call) query(name string) string { return c.r.URL.Query().Get(name) }

func (c *call) flag(name string) (bool, error) {
	if !c.r.URL.Query().Has(name) {
		return false, nil
	}
	value, err := strconv.ParseBool(c.query(name))
	if err != nil {
		return false, service.Invalid(name, "must be true or false")
	}
	return value, nil
}

func (c *call) number(name string, fallback, most int) (int, error) {
	value, err := strconv.Atoi(cmp.Or(c.query(name), strconv.Itoa(fallback)))
	if err != nil || value < 1 || value > most {
		return 0, service.Invalid(name, fmt.Sprintf("must be a number from 1 to %d", most))
	}
	return value, nil
}

// body reads the request's body, and reports whether it is declared as YAML. It returns once there is memory to work on it.
func (c *call) body() (text []byte, yaml bool, err error) {
	limit := cmp.Or(c.route.maxBody, maxBody)
	if c.r.ContentLength <= limit {
		expected := c.r.ContentLength
		if expected < 0 {
			expected = limit
		}
		if err := c.memory.transfer(expected); err != nil {
			return nil, false, err
		}
		text, err = io.ReadAll(http.MaxBytesReader(c.w, c.r.Body, limit))
	}
	if _, large := errors.AsType[*http.MaxBytesError](err); large || c.r.ContentLength > limit {
		return nil, false, refuse(wire.TooLarge, "the body is larger than the limit of %d KiB", limit>>10)
	} else if err != nil {
		return nil, false, refuse(wire.BadRequest, "the body cannot be read: %v", err)
	}
	kind, _, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type"))
	yaml = c.route.yaml && slices.Contains([]string{"application/yaml", "application/x-yaml", "text/yaml"}, kind)
	if len(text) > 0 && kind != "application/json" && !yaml {
		return nil, false, refuse(wire.UnsupportedMediaType, "Content-Type must be application/json%s", map[bool]string{true: " or application/yaml"}[c.route.yaml])
	}
	// Anyone may call a public route, whose bodies are small, and must not take up the users' memory.
	if c.route.public {
		return text, yaml, nil
	}
	return text, yaml, c.memory.decode(c.ctx, text)
}

// receive reads a body of JSON. An empty one has no field set.
func receive[T any](c *call) (value T, err error) {
	text, _, err := c.body()
	if err != nil {
		return value, err
	}
	return decode[T](text)
}

func decode[T any](text []byte) (value T, err error) {
	if text, err = textfile.Decode(text); err != nil {
		return value, refuse(wire.BadRequest, "the body: %v", err)
	}
	if len(bytes.TrimSpace(text)) == 0 {
		return value, nil
	}
	// Of the two readers, one names a field of the wrong type and the other those that are unknown or repeated.
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](json.Unmarshal(text, new(T))); ok {
		return value, service.Invalid(cmp.Or(wrong.Field, "body"), fmt.Sprintf("must be of type %s, not %s", schemaType(wrong.Type), wrong.Value))
	}
	faults, err := strictjson.UnmarshalStrict(text, &value)
	if err != nil {
		return value, refuse(wire.BadRequest, "the body is not JSON: %v", err)
	}
	for _, fault := range faults[:min(len(faults), 20)] {
		if field, ok := errors.AsType[strictjson.FieldError](fault); ok {
			err = errors.Join(err, service.Invalid(fmt.Sprintf("%.80s", field.FieldPath()), "is unknown, or given twice"))
		}
	}
	return value, err
}

func schemaType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "string"
	case reflect.Bool:
		return "boolean"
	case reflect.Slice:
		return "array"
	case reflect.Int, reflect.Int32, reflect.Int64:
		return "integer"
	default:
		return "object"
	}
}

// read checks files against the server's drivers.
func (c *call) read(files ...wire.File) ([]*manifest.Document, error) {
	// The files may have been strings in a body of JSON, which hides what they hold.
	var texts [][]byte
	for _, file := range files {
		texts = append(texts, []byte(file.Content))
	}
	if err := c.memory.parse(c.ctx, texts...); err != nil {
		return nil, err
	}
	registry, err := service.Drivers(c.ctx, c.api.options.Client, "")
	if err != nil {
		return nil, err
	}
	reader := &manifest.Reader{Drivers: registry, Namespace: c.namespace, Together: true, KeepEmpty: c.route.id != "plan"}
	for _, file := range files {
		reader.Read(cmp.Or(file.Name, "document"), strings.NewReader(file.Content))
	}
	return reader.Result()
}

// document reads a body that is one resource of a kind, for the place that the path names.
func (c *call) document(kind string) (*manifest.Document, error) {
	text, _, err := c.body()
	if err != nil {
		return nil, err
	}
	documents, err := c.read(wire.File{Content: string(text)})
	if err != nil {
		return nil, err
	}
	switch d := documents[0]; {
	case len(documents) > 1:
		return nil, documents[1].Problem("", "this route takes one resource")
	case d.Object.GetKind() != kind:
		return nil, d.Problem("kind", "must be "+kind)
	case d.Object.GetNamespace() != c.namespace:
		return nil, d.Problem("metadata.namespace", fmt.Sprintf("must be %s, as in the path", c.namespace))
	case c.name != "" && d.Object.GetName() != c.name:
		return nil, d.Problem("metadata.name", fmt.Sprintf("must stay %s", c.name))
	default:
		c.name = d.Object.GetName()
		return d, nil
	}
}

// send answers with the route's own status.
func send[T any](c *call, value T) error {
	status := c.route.success()
	if c.dryRun {
		status = http.StatusOK
	}
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	c.memory.finishWork()
	// The answer to a change that has been made is sent in any case.
	changed := c.route.audited && !c.dryRun
	if err := c.memory.transfer(int64(len(text))); err != nil && !changed {
		return err
	}
	writeText(c.w, status, text)
	return nil
}

func writeJSON[T any](w http.ResponseWriter, status int, value T) {
	// The API's own types can be encoded.
	text, _ := json.Marshal(value)
	writeText(w, status, text)
}

func writeText(w http.ResponseWriter, status int, text []byte) {
	// A client that does not read must not keep the response in memory forever.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(requestTimeout))
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(text)
	_, _ = io.WriteString(w, "\n")
}

const forwardedHeader = "X-Slipway-Forwarded"

// forward has the leader answer, as the same caller. It reports false if this replica has to.
func (c *call) forward() bool {
	if c.api.options.Leader == nil || c.r.Header.Get(forwardedHeader) != "" {
		return false
	}
	leader := c.api.options.Leader(c.ctx)
	if leader == "" {
		return false
	}
	request, err := http.NewRequestWithContext(c.ctx, http.MethodGet, "https://"+leader+c.r.URL.RequestURI(), nil)
	if err != nil {
		return false
	}
	request.Header = http.Header{"Authorization": c.r.Header.Values("Authorization"), "Cookie": c.r.Header.Values("Cookie"), forwardedHeader: {"true"}}
	response, err := c.api.peers.Do(request)
	if err != nil {
		return false
	}
	defer func() { _ = response.Body.Close() }()
	var answer json.RawMessage
	if json.NewDecoder(response.Body).Decode(&answer) != nil || response.StatusCode == http.StatusTooManyRequests {
		return false
	}
	writeJSON(c.w, response.StatusCode, answer)
	return true
}
