package api

import (
	"io"
	"net/http"
	"sync"

	"github.com/sirupsen/logrus"

	"slipway.dev/slipway/internal/service"
)

type auditLog struct {
	mu sync.Mutex
	to io.Writer
}

func (l *auditLog) write(r *http.Request, e service.AuditEntry) {
	e.Address, e.ForwardedFor = address(r), r.Header.Get("X-Forwarded-For")
	e = e.Stamped()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.to != nil {
		err := e.Append(l.to)
		if err == nil {
			return
		}
		logrus.WithError(err).Error("The audit log cannot be written")
	}
	// Audit entries are written at every log level.
	standard := logrus.StandardLogger()
	logger := logrus.Logger{Out: standard.Out, Formatter: standard.Formatter, Level: logrus.InfoLevel}
	logger.WithFields(logrus.Fields{
		"user": e.User, "groups": e.Groups, "address": e.Address, "forwardedFor": e.ForwardedFor,
		"action": e.Action, "namespace": e.Namespace, "name": e.Name, "detail": e.Detail, "status": e.Status,
	}).Info("Audit")
}
