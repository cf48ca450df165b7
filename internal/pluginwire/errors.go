package pluginwire

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	pb "slipway.dev/slipway/internal/pluginwire/driverpb"
	"slipway.dev/slipway/pkg/drivers"
)

// invalidReply returns the error for a reply that breaks the protocol. Quote a plugin's text with %.80q, which limits its length.
func invalidReply(format string, values ...any) error {
	return fmt.Errorf("the plugin's reply is not valid: "+format, values...)
}

// kinds is in the order in which callers test for them.
var kinds = []struct {
	wire pb.Error_Kind
	err  error
}{
	{pb.Error_KIND_INVALID_CONFIG, drivers.ErrInvalidConfig},
	{pb.Error_KIND_ALREADY_EXISTS, drivers.ErrAlreadyExists},
	{pb.Error_KIND_NOT_FOUND, drivers.ErrNotFound},
}

// PackError packs an error with its kind and its details. It returns nil for nil.
func PackError(err error) *pb.Error {
	if err == nil {
		return nil
	}
	packed := &pb.Error{Message: validUTF8(err.Error())}
	if failed, ok := errors.AsType[*drivers.ProcessError](err); ok {
		packed.Process = &pb.FailedProcess{Machine: validUTF8(failed.Machine), Name: validUTF8(failed.Process), Log: validUTF8(failed.Log)}
	}
	if explained, ok := errors.AsType[*drivers.ExplainedError](err); ok {
		packed.Explanation = packWait(explained.Wait)
	}
	if later, ok := errors.AsType[*drivers.RetryAfterError](err); ok {
		packed.Kind = pb.Error_KIND_RETRY_AFTER
		packed.RetryAfterMs = later.After.Milliseconds()
		return packed
	}
	for _, kind := range kinds {
		if errors.Is(err, kind.err) {
			packed.Kind = kind.wire
			break
		}
	}
	return packed
}

type typedError struct {
	text string
	kind error
}

func (e *typedError) Error() string { return e.text }
func (e *typedError) Unwrap() error { return e.kind }

// Error is the reverse of PackError. An error of an unknown kind is transient.
func Error(packed *pb.Error) error {
	if packed == nil {
		return nil
	}
	typed := &typedError{text: cmp.Or(message(packed.Message), "the plugin failed, and did not say why")}
	for _, kind := range kinds {
		if kind.wire == packed.Kind {
			typed.kind = kind.err
		}
	}
	var err error = typed
	if p := packed.Process; p != nil {
		// The end of a log has the cause.
		log := strings.ToValidUTF8(p.Log[max(0, len(p.Log)-maxMessage):], "")
		err = &drivers.ProcessError{Err: err, Machine: objectName(p.Machine), Process: word(p.Name), Log: log}
	}
	if packed.Explanation != nil {
		err = drivers.Explain(err, wait(packed.Explanation))
	}
	if packed.Kind == pb.Error_KIND_RETRY_AFTER {
		err = drivers.RetryAfter(cmp.Or(delay(packed.RetryAfterMs), time.Second), err)
	}
	return err
}
