// Command extension is an admission webhook and an aggregated API, to be run in a pod.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
)

func main() {
	pair, err := tls.X509KeyPair([]byte(os.Getenv("PAIR")), []byte(os.Getenv("PAIR")))
	if err != nil {
		log.Fatal(err)
	}
	frontProxy := x509.NewCertPool()
	frontProxy.AppendCertsFromPEM([]byte(os.Getenv("FRONT_PROXY")))

	http.HandleFunc("POST /admit", func(w http.ResponseWriter, r *http.Request) {
		var review struct{ Request struct{ UID, Name string } }
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", `+
			`"response": {"uid": %q, "allowed": false, "status": {"message": "the pod has seen %s"}}}`,
			review.Request.UID, review.Request.Name)
	})
	http.HandleFunc("GET /apis/test.example.com/v1", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": "test.example.com/v1", `+
			`"resources": [{"name": "callers", "kind": "Caller", "verbs": ["list"]}]}`)
	})
	http.HandleFunc("GET /apis/test.example.com/v1/callers", func(w http.ResponseWriter, r *http.Request) {
		if len(r.TLS.VerifiedChains) == 0 {
			http.Error(w, "no certificate of the front proxy", http.StatusUnauthorized)
			return
		}
		fmt.Fprintf(w, "%s vouches for %s", r.TLS.PeerCertificates[0].Subject.CommonName, r.Header.Get("X-Remote-User"))
	})
	config := &tls.Config{Certificates: []tls.Certificate{pair}, ClientCAs: frontProxy, ClientAuth: tls.VerifyClientCertIfGiven}
	server := &http.Server{Addr: ":8443", TLSConfig: config}
	log.Fatal(server.ListenAndServeTLS("", ""))
}
