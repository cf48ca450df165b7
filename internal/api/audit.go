package api

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
)

// entry is one line of the audit log. It holds no value from a body that could be secret.
type entry struct {
	FormatVersion int       `json:"formatVersion"`
	Time          time.Time `json:"time"`
	User          string    `json:"user"`
	Groups        []string  `json:"groups,omitempty"`
	Address       string    `json:"address"`
	// ForwardedFor is what a proxy, or the caller, says of the address.
	ForwardedFor string `json:"forwardedFor,omitempty"`
	Action       string `json:"action"`
	Namespace    string `json:"namespace,omitempty"`
	Name         string `json:"name,omitempty"`
	Detail       string `json:"detail,omitempty"`
	Status       int    `json:"status"`
}

type auditLog struct {
	mu sync.Mutex
	to io.Writer
}

func (l *auditLog) write(r *http.Request, e entry) {
	e.FormatVersion, e.Time, e.Address, e.ForwardedFor = 1, time.Now().UTC(), address(r), r.Header.Get("X-Forwarded-For")
	for _, text := range []*string{&e.ForwardedFor, &e.Namespace, &e.Name, &e.Detail} {
		*text = fmt.Sprintf("%.1000s", *text)
	}
	line, _ := json.Marshal(e)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.to != nil {
		_, err := l.to.Write(append(line, '\n'))
		if err == nil {
			return
		}
		logrus.WithError(err).Error("The audit log cannot be written")
	}
	// The log's level silences no audit.
	standard := logrus.StandardLogger()
	logger := logrus.Logger{Out: standard.Out, Formatter: standard.Formatter, Level: logrus.InfoLevel}
	logger.WithFields(logrus.Fields{
		"user": e.User, "groups": e.Groups, "address": e.Address, "forwardedFor": e.ForwardedFor,
		"action": e.Action, "namespace": e.Namespace, "name": e.Name, "detail": e.Detail, "status": e.Status,
	}).Info("Audit")
}
