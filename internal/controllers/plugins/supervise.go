package plugins

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/client-go/util/flowcontrol"

	"slipway.dev/slipway/internal/artifacts/blobs"
	"slipway.dev/slipway/internal/drivers/kontainer"
	"slipway.dev/slipway/internal/drivers/pluginproc"
	"slipway.dev/slipway/internal/pluginwire"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const (
	// The backoff before a restart doubles from firstDelay to longestDelay. It is reset once the plugin has run for steadyAfter.
	firstDelay   = 500 * time.Millisecond
	longestDelay = 5 * time.Minute
	steadyAfter  = time.Minute
	pingEvery    = 30 * time.Second
)

var (
	errStarting = errors.New("it is starting")
	errInactive = errors.New("spec.active is false")
)

// supervisor keeps one plugin running as its spec says.
type supervisor struct {
	*plugin
	store blobs.Dir
	// adopt is asked whether a version may take over, and if so puts it into the registry.
	adopt func(description) error
	// changed is called when the status may have changed.
	changed func()

	backoff *flowcontrol.Backoff
	// due is when a version may be started again.
	due      map[source]time.Time
	retiring sync.WaitGroup
}

func (s *supervisor) run(ctx context.Context) {
	s.backoff = flowcontrol.NewBackOff(firstDelay, longestDelay)
	s.due = map[source]time.Time{}
	defer s.retiring.Wait()
	defer s.replace(ctx, nil, errors.New("it has been stopped"))
	for ctx.Err() == nil {
		next := s.converge(ctx)
		s.changed()
		s.watch(ctx, next)
	}
}

// converge starts what should run, and returns when to try again what could not be started.
func (s *supervisor) converge(ctx context.Context) (next time.Duration) {
	attempt, interrupt := context.WithCancel(ctx)
	defer interrupt()
	s.mu.Lock()
	spec, good := s.spec, s.good
	s.interrupt = interrupt
	s.mu.Unlock()
	next = pingEvery
	if !active(spec) {
		s.replace(ctx, nil, errInactive)
		return next
	}
	wanted := []source{{spec.URL, spec.SHA256}}
	// The version that is known to work comes first, so that a broken new version causes no outage.
	if s.current == nil && good.sha256 != "" && good.sha256 != spec.SHA256 {
		wanted = []source{good, wanted[0]}
	}
	for _, from := range wanted {
		if s.current != nil && s.current.sha256 == from.sha256 {
			continue
		}
		if !time.Now().Before(s.due[from]) {
			s.try(ctx, attempt, from, spec.Protocol)
		}
		if left := time.Until(s.due[from]); left > 0 {
			next = min(next, left)
		}
	}
	return next
}

func (s *supervisor) try(ctx, attempt context.Context, from source, protocol v1.DriverProtocol) {
	attempt, interrupt := context.WithCancel(attempt)
	defer interrupt()
	// A long download must not keep the version in use from being started again.
	if old := s.current; old != nil && old.process != nil {
		go func() {
			select {
			case <-old.process.conn.Exited:
				interrupt()
			case <-attempt.Done():
			}
		}()
	}
	v, err := s.launch(attempt, from, protocol)
	if err == nil {
		if err = s.adopt(v.description); err == nil {
			logrus.WithFields(logrus.Fields{"driver": s.name, "sha256": from.sha256}).Info("The plugin takes calls")
			s.replace(ctx, v, nil)
			s.changed()
			return
		}
		v.close()
	}
	if attempt.Err() != nil {
		return
	}
	logrus.WithField("driver", s.name).WithError(err).Warn("The plugin has not started")
	s.delay(from)
	s.mu.Lock()
	defer s.mu.Unlock()
	if from == (source{s.spec.URL, s.spec.SHA256}) && from.sha256 != s.good.sha256 {
		s.refused = err
	}
	if s.current == nil {
		s.down = err
	}
}

func (s *supervisor) delay(from source) {
	s.backoff.Next(from.sha256, time.Now())
	s.due[from] = time.Now().Add(s.backoff.Get(from.sha256))
}

func (s *supervisor) launch(ctx context.Context, from source, protocol v1.DriverProtocol) (v *version, err error) {
	if err := fetch(ctx, s.store, from); err != nil {
		return nil, err
	}
	program := pluginproc.Program{Name: s.name, Path: s.store.Path(from.sha256), SHA256: from.sha256}
	v = &version{source: from, since: time.Now(), hung: make(chan struct{}, 1), program: program}
	if protocol == v1.ProtocolKontainerEngine {
		v.engine = &pluginwire.Described{}
		if v.engine.Info, err = kontainer.Describe(ctx, v.program); err == nil {
			err = v.check()
		}
	} else if v.process, err = start(ctx, v.program); err == nil {
		v.description = v.process.description
	}
	return v, err
}

func (v *version) close() {
	if v.process != nil {
		v.process.Close()
	}
}

// replace sends new calls to another version, or to none. The previous version finishes its calls in progress.
func (s *supervisor) replace(ctx context.Context, v *version, down error) {
	s.mu.Lock()
	old := s.current
	s.current, s.down = v, down
	if v != nil {
		s.good, s.described = v.source, v.description
	}
	s.mu.Unlock()
	if old != nil && old.process != nil {
		s.retiring.Go(func() {
			defer context.AfterFunc(ctx, old.close)()
			old.calls.Wait()
			old.close()
		})
	}
}

// watch returns when there may be something to do.
func (s *supervisor) watch(ctx context.Context, next time.Duration) {
	v := s.current
	var exited, hung <-chan struct{}
	if v != nil && v.process != nil {
		exited, hung = v.process.conn.Exited, v.hung
	}
	var cause error
	select {
	case <-ctx.Done():
	case <-s.wake:
		clear(s.due)
	case <-exited:
		cause = fmt.Errorf("it exited (%s); the server's log has its last output", v.process.os.Cmd.ProcessState)
	case <-hung:
		cause = fmt.Errorf("it answered none of %d calls in a row", hungAfter)
	case <-time.After(next):
		if exited != nil {
			if _, err := v.process.ask(ctx); err != nil && ctx.Err() == nil {
				cause = errors.New("it stopped answering")
			}
		}
	}
	if cause == nil {
		return
	}
	logrus.WithField("driver", s.name).WithError(cause).Warn("Restarting the plugin")
	s.replace(ctx, nil, cause)
	v.close()
	if time.Since(v.since) > steadyAfter {
		s.backoff.Reset(v.sha256)
	}
	s.delay(v.source)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.restarts++
	// The spec may name the same binary at another URL.
	if v.sha256 == s.spec.SHA256 {
		s.due[source{s.spec.URL, v.sha256}] = s.due[v.source]
	}
}
