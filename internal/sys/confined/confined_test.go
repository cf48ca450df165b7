package confined

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
)

var testTask = Task[string, string]{Name: "test", Do: func(_ context.Context, order string, parent Parent[string]) string {
	switch order {
	case "crash":
		panic("it was asked to")
	case "hang":
		parent.Progress("hanging")
		select {}
	}
	fmt.Println("noise from a library")
	response, err := (&http.Client{Transport: &http.Transport{DialContext: parent.Dial}}).Get("http://parent/hello")
	if err != nil {
		return err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(response.Body)
	return fmt.Sprint(string(body), " ", os.Environ())
}}

func init() { testTask.Serve() }

func TestAChildReachesItsParentAndHasNoneOfItsEnvironment(t *testing.T) {
	t.Setenv("PASSWORD", "hush")
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.URL.Path) })
	if got, err := testTask.Run(t.Context(), "", Access[string]{Handler: handler}); err != nil || got != "/hello ["+taskVariable+"=test]" {
		t.Errorf("got %q: %v", got, err)
	}
}

func TestAChildThatCrashesIsReportedAsAborted(t *testing.T) {
	if _, err := testTask.Run(t.Context(), "crash", Access[string]{}); !strings.Contains(fmt.Sprint(err), "exit status 2") || !errors.Is(err, ErrAborted) {
		t.Errorf("got %v", err)
	}
}

func TestChildrenThatWaitLetOthersStartAndEndWithTheirContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	count := cap(computeSlots) + 1
	hanging, ended := make(chan string), make(chan error)
	for range count {
		go func() {
			_, err := testTask.Run(ctx, "hang", Access[string]{Progress: func(interim string) { hanging <- interim }})
			ended <- err
		}()
	}
	for range count {
		<-hanging
	}
	cancel()
	for range count {
		if err := <-ended; !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	}
	if len(childSlots)+len(computeSlots) > 0 {
		t.Error("a slot is still taken")
	}
}
