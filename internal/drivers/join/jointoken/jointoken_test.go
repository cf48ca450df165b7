package jointoken

import (
	"errors"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

var cluster = drivers.Ref{Namespace: "team", Name: "c"}

func machine(id string) drivers.Ref { return drivers.Ref{Namespace: "team", Name: "m", ID: id} }

// storeWithHost returns a store in which the machine with the ID "first" has a token and the key "old".
func storeWithHost(t *testing.T) Store {
	t.Helper()
	s := Store{Secrets: fake.NewClientset().CoreV1()}
	m := drivers.Machine{Ref: machine("first"), Cluster: cluster}
	_, err := s.MachineCommand(t.Context(), m, func(token string) (string, error) { return token, nil })
	if err = errors.Join(err, s.Admit(t.Context(), m, "old")); err != nil {
		t.Fatal(err)
	}
	return s
}

func TestAHostsKeyIsReplacedOnlyForANewMachineOfThatName(t *testing.T) {
	for name, c := range map[string]struct {
		id, key, stored string
		err             error
	}{
		"the same host retries": {"first", "old", "old", nil},
		"a second host":         {"first", "new", "old", ErrNone},
		"a new machine":         {"second", "new", "new", nil},
	} {
		s := storeWithHost(t)
		err := s.AdmitFirst(t.Context(), &Record{Machine: machine(c.id), Cluster: cluster}, c.key)
		host, hostErr := s.Host(t.Context(), "team", "m")
		if !errors.Is(err, c.err) || hostErr != nil || host.SHA256 != c.stored {
			t.Errorf("%s: got %v, and the host is %+v (%v)", name, err, host, hostErr)
		}
	}
}

func TestForgetDeletesOnlyThatMachinesSecrets(t *testing.T) {
	for id, want := range map[string]int{"first": 0, "second": 2} {
		s := storeWithHost(t)
		err := s.Forget(t.Context(), machine(id))
		left, _ := s.Secrets.Secrets("team").List(t.Context(), metav1.ListOptions{})
		if err != nil || len(left.Items) != want {
			t.Errorf("%s: %d Secrets are left, want %d: %v", id, len(left.Items), want, err)
		}
	}
}

func TestATokenIsValidOnlyUnchangedAndBeforeItExpires(t *testing.T) {
	for name, c := range map[string]struct {
		life   time.Duration
		suffix string
		err    error
	}{
		"valid":        {time.Hour, "", nil},
		"expired":      {-time.Hour, "", ErrNone},
		"wrong secret": {time.Hour, "x", ErrNone},
		"malformed":    {time.Hour, ".x", ErrNone},
	} {
		s := storeWithHost(t)
		owner := &v1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "c"}}
		token, _, err := s.NewToken(t.Context(), owner, nil, time.Now().Add(c.life))
		if err != nil {
			t.Fatal(err)
		}
		if _, err := s.Token(t.Context(), token+c.suffix); !errors.Is(err, c.err) {
			t.Errorf("%s: got %v, want %v", name, err, c.err)
		}
	}
}
