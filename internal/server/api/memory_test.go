package api

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func numbers(count int) []byte { return []byte("[" + strings.Repeat("1,", count) + "]") }

// attempting is a request that has asked for memory to parse a text. The tests run on synctest's clock.
type attempting struct {
	reservation
	answer chan error
}

func ask(t *testing.T, m *memory, caller string, text []byte) *attempting {
	a := &attempting{reservation: reservation{from: m, caller: caller}, answer: make(chan error, 1)}
	go func() { a.answer <- a.parse(t.Context(), text) }()
	synctest.Wait()
	return a
}

var errWaiting = errors.New("it waits")

func (a *attempting) want(t *testing.T, what string, want error) {
	t.Helper()
	synctest.Wait()
	got := errWaiting
	select {
	case got = <-a.answer:
	default:
	}
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func TestOneUsersHeavyRequestsRunOneAtATimeAndHoldUpNobodyElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMemory()
		var flood []*attempting
		for range 12 {
			flood = append(flood, ask(t, m, "flood", numbers(990_000)))
		}
		flood[0].want(t, "the first", nil)
		flood[1].want(t, "the second", errWaiting)
		for caller, count := range map[string]int{"flood": 100, "other": 200_000} {
			passing := ask(t, m, caller, numbers(count))
			passing.want(t, fmt.Sprint(count, " values of ", caller), nil)
			passing.release()
		}

		rival := ask(t, m, "rival", numbers(990_000))
		rival.want(t, "another user's, while the memory is taken", errWaiting)
		flood[0].release()
		rival.want(t, "another user's, ahead of the backlog", nil)

		time.Sleep(maxWorkWait)
		for _, late := range flood[1:] {
			late.want(t, "one that has waited too long", errBusy)
		}
		rival.release()
		if len(m.heavy.accounts) > 0 || !m.heavy.whole.TryAcquire(heavyCapacity) {
			t.Error("memory is still reserved")
		}
	})
}

func TestAliasesWeighWhatTheyExpandTo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMemory()
		small := []byte("a: &a [" + strings.Repeat("1,", 900) + "]\nb: [" + strings.Repeat("*a,", 900) + "]")
		ask(t, m, "one", small).want(t, "the first", nil)
		ask(t, m, "other", small).want(t, "the second", errWaiting)
		ask(t, m, "other", []byte("schedule: '0 * * * *'\ncommand: a && b")).want(t, "text without aliases", nil)
	})
}

func TestABodyOfTooManyValuesIsRefusedUnparsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ask(t, newMemory(), "one", numbers(maxBodyValues)).want(t, "a million values", errValues)
	})
}

func TestStalledUploadsTakeOnlyTheirOwnUsersShare(t *testing.T) {
	m := newMemory()
	upload := func(caller string, length int64) error {
		return (&reservation{from: m, caller: caller}).transfer(length)
	}
	for i := range transferShare/maxPlanBody + 1 {
		if refused := upload("slow", maxPlanBody) != nil; refused != (i == transferShare/maxPlanBody) {
			t.Fatalf("upload %d: refused is %t", i, refused)
		}
	}
	if err := errors.Join(upload("other", maxPlanBody), upload("slow", 1000)); err != nil {
		t.Error(err)
	}
	admitted := 0
	for i := range 100 {
		if upload(fmt.Sprint("user", i), maxPlanBody) == nil {
			admitted += maxPlanBody
		}
	}
	if want := transferCapacity - transferShare - maxPlanBody; admitted != want {
		t.Errorf("%d more bytes are admitted, want %d", admitted, want)
	}
}
