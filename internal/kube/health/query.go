package health

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gorilla/websocket"
	"golang.org/x/net/dns/dnsmessage"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
)

const (
	// queryTimeout keeps a pod on a node that is down from using up a probe's time.
	queryTimeout = 3 * time.Second
	// The channels of a forwarded port. Each starts with the port's number.
	dataChannel, errorChannel = 0, 1
	portBytes                 = 2
	// lengthBytes is the size of the length prefix of a DNS message over TCP.
	lengthBytes = 2
	// maxMessageBytes is larger than any DNS message.
	maxMessageBytes = 1 << 17
)

var errPortClosed = errors.New("nothing answers on the port")

// query asks the DNS server in a pod for a Service's address. It uses port forwarding, which needs no image and no route to the pod.
// An error means that the pod could not be reached, which says nothing about its DNS server.
func (p Prober) query(ctx context.Context, pod string, port int32, host, address string) (Finding, error) {
	want, err := netip.ParseAddr(address)
	if err != nil {
		return Finding{}, err
	}
	question, err := packQuestion(host, want)
	if err != nil {
		return Finding{}, err
	}
	reply, err := p.exchange(ctx, pod, port, question)
	if errors.Is(err, errPortClosed) {
		return Finding{Outcome: Failed, Detail: fmt.Sprintf("does not listen on TCP port %d", port), queryRefused: true}, nil
	}
	if err != nil {
		return Finding{}, fmt.Errorf("forward a port of the pod %s: %w", pod, err)
	}
	return judgeReply(reply, want), nil
}

func packQuestion(host string, want netip.Addr) ([]byte, error) {
	name, err := dnsmessage.NewName(host)
	if err != nil {
		return nil, err
	}
	kind := dnsmessage.TypeA
	if want.Is6() {
		kind = dnsmessage.TypeAAAA
	}
	message := dnsmessage.Message{Questions: []dnsmessage.Question{{Name: name, Type: kind, Class: dnsmessage.ClassINET}}}
	return message.Pack()
}

func judgeReply(reply []byte, want netip.Addr) Finding {
	var message dnsmessage.Message
	if message.Unpack(reply) != nil {
		return failed("sends something other than DNS")
	}
	for _, answer := range message.Answers {
		var got netip.Addr
		switch record := answer.Body.(type) {
		case *dnsmessage.AResource:
			got = netip.AddrFrom4(record.A)
		case *dnsmessage.AAAAResource:
			got = netip.AddrFrom16(record.AAAA)
		}
		if got == want {
			return passed()
		}
	}
	finding := failed("does not answer with the address of a new Service (" + strings.TrimPrefix(message.RCode.String(), "RCode") + ")")
	finding.queryRefused = message.RCode == dnsmessage.RCodeRefused
	return finding
}

// restrictingPlugin matches the plugins with which CoreDNS may serve pods but refuse a query from its own loopback address.
var restrictingPlugin = regexp.MustCompile(`(?m)^\s*(bind|acl|view)\b`)

const restrictedDetail = "the Corefile restricts its clients, and a port-forwarded query comes from the pod's loopback address"

func restrictsClients(configMaps ...corev1.ConfigMap) bool {
	for _, configMap := range configMaps {
		for _, text := range configMap.Data {
			if restrictingPlugin.MatchString(text) {
				return true
			}
		}
	}
	return false
}

// exchange sends one DNS message to a port of a pod, and returns the reply.
func (p Prober) exchange(ctx context.Context, pod string, port int32, question []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	conn, err := p.forward(ctx, pod, port)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	conn.SetReadLimit(maxMessageBytes)

	framed := binary.BigEndian.AppendUint16([]byte{dataChannel}, uint16(len(question)))
	if err := conn.WriteMessage(websocket.BinaryMessage, append(framed, question...)); err != nil {
		return nil, err
	}
	received := map[byte][]byte{}
	for {
		_, message, err := conn.ReadMessage()
		if err != nil {
			return nil, err
		}
		if len(message) == 0 || message[0] > errorChannel {
			return nil, errors.New("the stream has an unknown channel")
		}
		received[message[0]] = append(received[message[0]], message[1:]...)
		if len(received[errorChannel]) > portBytes {
			return nil, errPortClosed
		}
		data := received[dataChannel]
		if len(data) < portBytes+lengthBytes {
			continue
		}
		length, reply := int(binary.BigEndian.Uint16(data[portBytes:])), data[portBytes+lengthBytes:]
		if len(reply) >= length {
			return reply[:length], nil
		}
	}
}

// forward opens a port-forward stream with the config's own dialer, which client-go's port forwarder would ignore.
func (p Prober) forward(ctx context.Context, pod string, port int32) (*websocket.Conn, error) {
	tlsConfig, err := rest.TLSConfigFor(p.Config)
	if err != nil {
		return nil, err
	}
	target := p.Kube.CoreV1().RESTClient().Get().Namespace(namespace).Resource("pods").Name(pod).
		SubResource("portforward").Param("ports", strconv.Itoa(int(port))).URL()
	target.Scheme = "wss"
	dialer := websocket.Dialer{NetDialContext: p.Config.Dial, Proxy: p.Config.Proxy, TLSClientConfig: tlsConfig, Subprotocols: []string{"v4.channel.k8s.io"}}
	conn, response, err := dialer.DialContext(ctx, target.String(), nil)
	if response != nil {
		_ = response.Body.Close()
	}
	return conn, err
}
