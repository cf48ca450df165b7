// A pretend provider for the example plugin. It prints its URL, and keeps clusters that are only records.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"sync"
	"time"
)

type cluster struct {
	Version    string `json:"version"`
	Nodes      int    `json:"nodes"`
	Ready      bool   `json:"ready"`
	Endpoint   string `json:"endpoint"`
	Kubeconfig string `json:"kubeconfig"`

	changed  time.Time
	deleting bool
}

const kubeconfig = `{"apiVersion": "v1", "kind": "Config", "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
 "clusters": [{"name": "c", "cluster": {"server": %q}}], "users": [{"name": "c", "user": {"token": "pretend"}}]}`

func main() {
	listen := flag.String("listen", "127.0.0.1:0", "where to listen")
	token := flag.String("token", "open-sesame", "the API token")
	delay := flag.Duration("delay", time.Second, "how long a change takes")
	flag.Parse()
	var mu sync.Mutex
	clusters, made := map[string]*cluster{}, 0
	http.HandleFunc("GET /count", func(w http.ResponseWriter, _ *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		_, _ = fmt.Fprintf(w, "%d of %d", len(clusters), made)
	})
	http.HandleFunc("/clusters/{name}", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+*token {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		mu.Lock()
		defer mu.Unlock()
		name := r.PathValue("name")
		if c := clusters[name]; c != nil && c.deleting && time.Since(c.changed) > *delay {
			delete(clusters, name)
		}
		c := clusters[name]
		if c == nil && r.Method == http.MethodPut {
			made++
			endpoint := fmt.Sprintf("https://cluster-%d.invalid", made)
			c = &cluster{Endpoint: endpoint, Kubeconfig: fmt.Sprintf(kubeconfig, endpoint)}
			clusters[name] = c
		}
		switch {
		case c == nil:
			w.WriteHeader(http.StatusNotFound)
			return
		case r.Method == http.MethodPut:
			if c.changed = time.Now(); json.NewDecoder(r.Body).Decode(c) != nil {
				w.WriteHeader(http.StatusBadRequest)
			}
		case r.Method == http.MethodDelete && !c.deleting:
			c.changed, c.deleting = time.Now(), true
		}
		c.Ready = !c.deleting && time.Since(c.changed) > *delay
		_ = json.NewEncoder(w).Encode(c)
	})
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("http://%s\n", listener.Addr())
	log.Fatal((&http.Server{ReadHeaderTimeout: time.Minute}).Serve(listener))
}
