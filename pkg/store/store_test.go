package store_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/store"
	"slipway.dev/slipway/test/support/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// noise is JSON that does not compress.
func noise(seed byte, size int) json.RawMessage {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(content)
	text, _ := json.Marshal(content)
	return text
}

func TestStatePastTheSecretLimitComesBackWholeAndLeavesNoParts(t *testing.T) {
	e := testenv.Namespace(t)
	s := store.New(e.API.Kube.CoreV1())
	// How many parts there are depends on the compressor. Noise takes at least its own size, and at most that of its base64.
	for i, step := range []struct{ size, least, most int }{{10, 1, 1}, {3 << 20, 6, 7}, {1 << 20, 3, 3}, {10, 1, 1}, {1 << 20, 3, 3}} {
		record := e.State("a")
		record.Engine = noise(byte(i), step.size)
		e.Must(s.Save(t.Context(), record))
		secrets := len(e.SecretNames())
		if !bytes.Equal(e.State("a").Engine, record.Engine) || secrets < step.least || secrets > step.most {
			t.Fatalf("step %d: Secrets: %v", i, e.SecretNames())
		}
	}
	e.Patch("Secret", e.SecretNames()[1], "data: {part: AAAA}")
	if _, err := s.Load(t.Context(), e.Namespace, "a"); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("a changed part gave %v", err)
	}
	if e.Must(s.Delete(t.Context(), e.Namespace, "a")); len(e.SecretNames()) > 0 {
		t.Errorf("left: %v", e.SecretNames())
	}
}

func TestConcurrentWritersLoseNothing(t *testing.T) {
	e := testenv.Namespace(t)
	s := store.New(e.API.Kube.CoreV1())
	const writers, rounds = 3, 3
	var running sync.WaitGroup
	for range writers {
		running.Go(func() {
			for done := 0; done < rounds; {
				record, err := s.Load(t.Context(), e.Namespace, "a")
				if err == nil && record.Stored() && !bytes.Equal(record.Engine, noise(byte(record.Epoch), 900<<10)) {
					err = errors.New("read a mix of two states")
				}
				if err == nil {
					record.Epoch++
					record.Engine = noise(byte(record.Epoch), 900<<10)
					err = s.Save(t.Context(), record)
				}
				if err == nil {
					done++
				} else if !errors.Is(err, store.ErrConflict) {
					t.Error(err)
					return
				}
			}
		})
	}
	if running.Wait(); e.State("a").Epoch != writers*rounds || len(e.SecretNames()) != 3 {
		t.Errorf("%d writes; Secrets: %v", e.State("a").Epoch, e.SecretNames())
	}
}

func TestWhatIsNotThisFormatIsRefusedAndKept(t *testing.T) {
	e := testenv.Namespace(t)
	e.PutSecret("newer-state", v1.SecretTypeState, map[string]string{"formatVersion": "2", "state.json": "{}"})
	e.PutSecret("torn-state", v1.SecretTypeState, map[string]string{"formatVersion": "1", "state.json": "{"})
	e.PutSecret("mine-state", "Opaque", nil)
	s := store.New(e.API.Kube.CoreV1())
	for name, cause := range map[string]string{"newer": "format version 2", "torn": "damaged", "mine": "not a Slipway state"} {
		if _, err := s.Load(t.Context(), e.Namespace, name); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: %v", name, err)
		}
	}
	if e.Must(s.Delete(t.Context(), e.Namespace, "mine")); !slices.Contains(e.SecretNames(), "mine-state") {
		t.Error("someone else's Secret was deleted")
	}
}
