// Package logging sends what libraries log through logrus.
package logging

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr/funcr"
	lasso "github.com/rancher/lasso/pkg/log"
	"github.com/sirupsen/logrus"
	"k8s.io/klog/v2"
)

var (
	// klog's and lasso's loggers are plain variables, which must not be written while a client is in use.
	installLoggers sync.Once
	klogLevel      atomic.Uint32
)

// Route sends klog's and lasso's lines to logrus at a level, and lasso's reports of failed handlers as warnings.
// The first call must come before any client is used. Later calls only change the level, and are safe at any time.
func Route(level logrus.Level) {
	klogLevel.Store(uint32(level))
	installLoggers.Do(func() {
		write := func(prefix, args string) { logrus.StandardLogger().Log(logrus.Level(klogLevel.Load()), prefix, args) }
		klog.SetLogger(funcr.New(write, funcr.Options{}))
		lasso.Infof = logrus.Debugf
		lasso.Debugf = logrus.Tracef
		lasso.Errorf = logrus.Warnf
	})
}

// Configure sets the level and the format, which is text or json.
func Configure(level, format string) error {
	parsed, err := logrus.ParseLevel(level)
	if err != nil {
		return fmt.Errorf("log level %q: use debug, info, warn or error", level)
	}
	logrus.SetLevel(parsed)
	switch format {
	case "text":
		logrus.SetFormatter(&logrus.TextFormatter{FullTimestamp: true, TimestampFormat: "2006-01-02T15:04:05.000Z07:00"})
	case "json":
		logrus.SetFormatter(&logrus.JSONFormatter{})
	default:
		return fmt.Errorf("log format %q: use text or json", format)
	}
	Route(logrus.InfoLevel)
	return nil
}
