package pluginwire

import (
	"cmp"
	"regexp"
	"strings"
	"unicode"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	pb "slipway.dev/slipway/internal/pluginwire/driverpb"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// defaultReason replaces a reason that is missing or malformed.
const defaultReason = "DriverReported"

// reasonForm matters because a reason becomes that of a condition or an event, and the label of a metric.
var reasonForm = regexp.MustCompile(`^[A-Z][A-Za-z0-9]{0,63}$`)

func reason(text string) string {
	if !reasonForm.MatchString(text) {
		return ""
	}
	return text
}

// command drops a command that is too long or is not one printable line. People paste it, so it is never shortened.
func command(text string) string {
	if len(text) > maxText || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return ""
	}
	return text
}

func objectName(text string) string {
	if !isObjectName(text) {
		return ""
	}
	return text
}

func packWait(w v1.Wait) *pb.Wait {
	return &pb.Wait{
		Reason: validUTF8(w.Reason), Message: validUTF8(w.Message), Machine: validUTF8(w.Machine), Addon: validUTF8(w.Addon),
		SinceUnix: packOptionalTime(w.Since), NextRetryUnix: packOptionalTime(w.NextRetry),
		NeedsAttention: w.NeedsAttention, Remedy: validUTF8(w.Remedy), Command: validUTF8(w.Command),
	}
}

func wait(w *pb.Wait) v1.Wait {
	return v1.Wait{
		Reason: reason(w.Reason), Message: message(w.Message), Machine: objectName(w.Machine), Addon: objectName(w.Addon),
		Since: optionalTime(w.SinceUnix), NextRetry: optionalTime(w.NextRetryUnix),
		NeedsAttention: w.NeedsAttention, Remedy: message(w.Remedy), Command: command(w.Command),
	}
}

func waits(list []*pb.Wait) []v1.Wait {
	return each(first(list, maxWaits), func(p *pb.Wait) v1.Wait {
		w := wait(p)
		w.Reason = cmp.Or(w.Reason, defaultReason)
		return w
	})
}

func packOptionalTime(t *metav1.Time) int64 {
	if t == nil {
		return 0
	}
	return packTime(t.Time)
}

func optionalTime(seconds int64) *metav1.Time {
	t := unixTime(seconds)
	if t.IsZero() {
		return nil
	}
	return &metav1.Time{Time: t}
}

func packEvent(e drivers.Event) *pb.Event {
	return &pb.Event{Reason: validUTF8(e.Reason), Message: validUTF8(e.Message), IsWarning: e.Warning}
}

func event(e *pb.Event) drivers.Event {
	return drivers.Event{Reason: cmp.Or(reason(e.Reason), defaultReason), Message: message(e.Message), Warning: e.IsWarning}
}

func packProgress(p drivers.Progress) *pb.Progress {
	return &pb.Progress{WaitingFor: validUTF8(p.WaitingFor), RetryAfterMs: p.RetryAfter.Milliseconds()}
}

func progress(p *pb.Progress) drivers.Progress {
	return drivers.Wait(delay(p.GetRetryAfterMs()), message(p.GetWaitingFor()))
}

// PackStep packs the outcome of a call that reports only its progress.
func PackStep(p drivers.Progress, err error) *pb.Step {
	return &pb.Step{Progress: packProgress(p), Error: PackError(err)}
}

// Step is the reverse of PackStep.
func Step(step *pb.Step) (drivers.Progress, error) { return progress(step.Progress), Error(step.Error) }
