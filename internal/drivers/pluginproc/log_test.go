package pluginproc

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"
	"github.com/sirupsen/logrus/hooks/test"
	"golang.org/x/time/rate"
)

func recordedLog() (*Log, *test.Hook) {
	logger, recorded := test.NewNullLogger()
	l := newLog("example")
	l.entry = logrus.NewEntry(logger)
	return l, recorded
}

func TestAPluginsLinesAreLoggedWithoutItsSecrets(t *testing.T) {
	for name, c := range map[string]struct {
		output, message string
		level           logrus.Level
	}{
		"plain text":          {"starting\n", "starting", logrus.InfoLevel},
		"the SDK's JSON":      {`{"level":"warning","msg":"slow"}` + "\n", "slow", logrus.WarnLevel},
		"a fatal level":       {`{"level":"fatal","msg":"ending"}` + "\n", "ending", logrus.ErrorLevel},
		"an unknown level":    {`{"level":"loud","msg":"hello"}` + "\n", "hello", logrus.InfoLevel},
		"a credential":        {"denied for hunter2\n", "denied for [redacted]", logrus.InfoLevel},
		"one field of a file": {"cannot parse sesame-open-sesame\n", "cannot parse [redacted]", logrus.InfoLevel},
	} {
		l, recorded := recordedLog()
		l.Hide("hunter2")
		l.HideFiles("sesame-open-sesame,ada,1\n")
		stream := l.Stream()
		// A line can arrive in pieces.
		_, _ = io.WriteString(stream, c.output[:3])
		_, _ = io.WriteString(stream, c.output[3:])
		if got := recorded.AllEntries(); len(got) != 1 || got[0].Message != c.message || got[0].Level != c.level {
			t.Errorf("%s: logged %+v", name, got)
		}
	}
}

func TestLinesPastTheLimitAreDroppedAndCounted(t *testing.T) {
	l, recorded := recordedLog()
	l.lines = rate.NewLimiter(0, 2)
	_, _ = io.WriteString(l.Stream(), strings.Repeat("noise\n", 5))
	l.lines = rate.NewLimiter(0, 1)
	_, _ = io.WriteString(l.Stream(), "later\n")
	if got := recorded.AllEntries(); len(got) != 3 || got[2].Data["linesDropped"] != 3 {
		t.Errorf("logged %+v", got)
	}
}

func TestASecretThatIsUsedAgainIsForgottenLast(t *testing.T) {
	l, recorded := recordedLog()
	l.Hide("used once")
	for i := range keptSecrets {
		l.Hide("used often", fmt.Sprint("another ", i))
	}
	_, _ = io.WriteString(l.Stream(), "used once, used often\n")
	if got := recorded.LastEntry().Message; got != "used once, [redacted]" {
		t.Errorf("logged %q", got)
	}
}
