package kontainer

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	pb "slipway.dev/slipway/internal/drivers/kontainer/kontainerpb"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/pkg/drivers"
)

const (
	formatVersion = 1
	// quickCall is how long a step waits for a call, so that a quick one takes no second step.
	quickCall = 200 * time.Millisecond
	pollEvery = time.Second
)

var errCutOff = drivers.InvalidConfig(errors.New("its Create was cut off, and such a driver may make a second cluster if it is asked again; " +
	"delete at the provider what it has made, and then retry"))

// state is the engine's, in the cluster's state Secret.
type state struct {
	FormatVersion int `json:"formatVersion"`
	// Record is the driver's, also of a Create that failed part-way.
	Record  *pb.Record `json:"record,omitempty"`
	Created bool       `json:"created,omitempty"`
	// Applied identifies the options that were last applied, and Checked is true once the credentials have been fetched since.
	Applied string `json:"applied,omitempty"`
	Checked bool   `json:"checked,omitempty"`
	// Pending is stored before its call is sent.
	Pending *pending `json:"pending,omitempty"`
	// Unsure is true after an interrupted Create, until another has finished. Retries is the request's count
	// at the interruption, so a higher count means that a person has asked for a retry.
	Unsure  bool  `json:"unsure,omitempty"`
	Retries int64 `json:"retries,omitempty"`
}

type pending struct {
	ID   string `json:"id"`
	Verb verb   `json:"verb"`
}

type engine struct {
	*Operations
	info   drivers.Info
	schema schema
}

// Engine returns the engine of one version of the driver, as Describe has described it.
func (o *Operations) Engine(info drivers.Info) drivers.Engine {
	e := &engine{Operations: o, info: info}
	// Describe wrote the schema, so it is valid.
	_ = json.Unmarshal(info.ConfigSchema, &e.schema)
	return e
}

func (e *engine) Info() drivers.Info { return e.info }

// Supports makes it a drivers.Forwarder, with no optional interface.
func (*engine) Supports(string) bool { return false }

func load(r drivers.Request) (s state, err error) {
	if len(r.State) > 0 {
		if err = json.Unmarshal(r.State, &s); err == nil && s.FormatVersion > formatVersion {
			err = fmt.Errorf("the driver's state has format version %d, and this Slipway reads up to %d", s.FormatVersion, formatVersion)
		}
	}
	s.FormatVersion = formatVersion
	return s, err
}

func (e *engine) Create(ctx context.Context, r drivers.Request) (drivers.Result, error) {
	return e.Update(ctx, r)
}

func (e *engine) Update(ctx context.Context, r drivers.Request) (drivers.Result, error) {
	return e.step(ctx, r, func(s *state, options string) verb {
		switch {
		case !s.Created:
			return verbCreate
		case !s.Checked:
			return verbCheck
		// The newer spec may be what the provider has, and going back could shrink or downgrade the cluster unasked.
		case s.Applied != options && !r.Fallback:
			return verbUpdate
		}
		return ""
	})
}

func (e *engine) Remove(ctx context.Context, r drivers.Request) (drivers.Result, error) {
	if r.Initialized && len(r.State) == 0 {
		return drivers.Result{}, errors.New("the driver's record of the cluster is lost, so the driver cannot remove it; look for it at the provider")
	}
	return e.step(ctx, r, func(s *state, _ string) verb {
		if s.Record == nil && !s.Unsure {
			return ""
		}
		return verbRemove
	})
}

func (*engine) Maintain(context.Context, drivers.Request) (drivers.Result, error) {
	return drivers.Result{}, nil
}

func (e *engine) Observe(ctx context.Context, r drivers.Request) (drivers.Observation, error) {
	s, err := load(r)
	if err != nil {
		return drivers.Observation{}, err
	}
	access, err := accessOf(r.Cluster.Name, s.Record)
	if err != nil {
		return drivers.Observation{}, err
	}
	client, err := e.workloads.Get(r.Cluster, access.Kubeconfig)
	if err != nil {
		return drivers.Observation{}, err
	}
	return workload.Observe(ctx, client)
}

// step follows the pending call to its end, and then announces the one that next asks for.
func (e *engine) step(ctx context.Context, r drivers.Request, next func(s *state, options string) verb) (result drivers.Result, err error) {
	s, err := load(r)
	if err != nil {
		return result, err
	}
	options, err := e.schema.options(e.info.Name, r)
	if err != nil {
		return result, err
	}
	text, err := proto.MarshalOptions{Deterministic: true}.Marshal(options)
	if err != nil {
		return result, drivers.InvalidConfig(fmt.Errorf("config and credential must be UTF-8: %w", err))
	}
	asked := fmt.Sprintf("%x", sha256.Sum256(text))
	if s.Pending == nil {
		e.jobs.Delete(r.Cluster)
	} else {
		result.Progress, err = e.follow(ctx, r, &s, options, asked, next(&s, asked))
	}
	if what := next(&s, asked); err == nil && s.Pending == nil && what != "" {
		result.Progress, err = e.announce(ctx, r, &s, what)
	}
	if s.Created && s.Checked && s.Pending == nil && err == nil {
		result.Access, err = accessOf(r.Cluster.Name, s.Record)
	}
	result.Initialized = s.Created
	result.Secrets = secretsOf(s.Record)
	var encodeErr error
	result.State, encodeErr = json.Marshal(s)
	return result, errors.Join(err, encodeErr)
}

// announce ends the step, so that the call is stored as pending before it is sent.
func (e *engine) announce(ctx context.Context, r drivers.Request, s *state, what verb) (drivers.Progress, error) {
	switch {
	case what == verbRemove && s.Record == nil:
		return drivers.Progress{}, errors.New("its Create was cut off before the driver said what it had made, " +
			"so the driver cannot remove that; look for it at the provider")
	case what == verbCreate && s.Unsure && r.Retries <= s.Retries:
		return drivers.Progress{}, errCutOff
	case what == verbCreate && r.Initialized:
		return drivers.Progress{}, drivers.InvalidConfig(errors.New("the driver's record of the cluster is lost, and no second one is made"))
	}
	// A call that only waits for its turn must not be on record, or a restart would take it for cut off.
	turn, err := e.gate(ctx, r)
	if err != nil {
		return drivers.Progress{}, err
	}
	turn.Leave()
	s.Pending = &pending{ID: rand.Text(), Verb: what}
	e.jobs.Store(announced{r.Cluster}, &job{id: s.Pending.ID})
	return drivers.Wait(0, "the driver to "+string(what)+" the cluster"), nil
}

// announced is the key of a job that has not been started. The one before it is kept until this one's ID comes back, which shows that its outcome is stored.
type announced struct{ drivers.Ref }

func (e *engine) job(cluster drivers.Ref, id string) *job {
	if found, ok := e.jobs.Load(announced{cluster}); ok && found.(*job).id == id {
		e.jobs.Delete(announced{cluster})
		e.jobs.Store(cluster, found)
	}
	if found, ok := e.jobs.Load(cluster); ok && found.(*job).id == id {
		return found.(*job)
	}
	return nil
}

func (e *engine) follow(ctx context.Context, r drivers.Request, s *state, options *pb.Options, asked string, wanted verb) (drivers.Progress, error) {
	j, what := e.job(r.Cluster, s.Pending.ID), s.Pending.Verb
	switch {
	case j == nil:
		return drivers.Progress{}, s.conclude(&job{cut: true}, r.Retries)
	case j.done == nil && what != wanted:
		s.Pending = nil
		return drivers.Progress{}, nil
	case j.done == nil:
		turn, err := e.gate(ctx, r)
		if err != nil {
			s.Pending = nil
			return drivers.Progress{}, err
		}
		if what != verbRemove && len(r.Credential) == 0 && !turn.Call.ServerIdentity && e.schema.hasSecrets() {
			turn.Leave()
			s.Pending = nil
			return drivers.Progress{}, drivers.InvalidConfig(fmt.Errorf("spec.engine.credentialSecret: the %s driver needs one", e.info.Name))
		}
		secrets := secretsOf(s.Record)
		for _, value := range r.Credential {
			secrets = append(secrets, string(value))
		}
		j.options = asked
		e.start(j, turn, what, options, s.Record, secrets)
	}
	select {
	case <-j.done:
		return drivers.Progress{}, s.conclude(j, r.Retries)
	case <-time.After(quickCall):
		return drivers.Wait(pollEvery, "the driver to "+string(what)+" the cluster"), nil
	}
}

func (s schema) hasSecrets() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(s.Properties)), func(p property) bool { return p.WriteOnly })
}

// conclude takes in the outcome of the pending call. All calls but Create may be sent again.
func (s *state) conclude(j *job, retries int64) error {
	what := s.Pending.Verb
	s.Pending = nil
	if j.record != nil && proto.Size(j.record) > 0 {
		s.Record = j.record
	}
	switch {
	case what == verbCreate && j.cut:
		s.Unsure, s.Retries = true, retries
		return errors.Join(errCutOff, j.err)
	case what == verbUpdate && (j.cut || j.err != nil):
		// Nobody knows how much of it was done, so going back is work too.
		s.Applied = ""
	}
	switch {
	case j.cut && j.id == "":
		return nil
	case j.err != nil:
		return j.err
	case what == verbRemove:
		*s = state{FormatVersion: formatVersion}
	case what == verbCheck:
		s.Checked = true
	default:
		s.Created = true
		s.Applied = j.options
		s.Unsure = false
		s.Checked = false
	}
	return nil
}
