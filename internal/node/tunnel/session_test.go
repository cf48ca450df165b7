package tunnel

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"slipway.dev/slipway/pkg/drivers"
)

// Under the race detector, this also shows that answering a ping touches nothing that a write uses.
func TestPingsAreAnsweredWhileAStreamIsWritten(t *testing.T) {
	tunnels, machine := NewServer(), drivers.Ref{Name: "m"}
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { tunnels.Serve(w, r, machine) }))
	defer gateway.Close()
	host, _, err := websocket.DefaultDialer.Dial(strings.Replace(gateway.URL, "http", "ws", 1), nil) //nolint:bodyclose // It needs no closing.
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = host.Close() }()

	const rounds = 200
	pongs := 0
	ping := func(string) error {
		pongs++
		return host.WriteControl(websocket.PingMessage, nil, time.Time{})
	}
	host.SetPongHandler(ping)
	if err := ping(""); err != nil {
		t.Fatal(err)
	}
	go writeUntilClosed(t, tunnels, machine)
	for pongs < rounds {
		if _, _, err := host.ReadMessage(); err != nil {
			t.Fatalf("after %d pongs: %v", pongs, err)
		}
	}
}

func writeUntilClosed(t *testing.T, tunnels *Server, machine drivers.Ref) {
	for t.Context().Err() == nil {
		stream, err := tunnels.Dial(t.Context(), machine, "agent")
		for err == nil {
			_, err = stream.Write([]byte("data"))
		}
	}
}
