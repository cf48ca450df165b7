package supervisor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/sirupsen/logrus"

	"slipway.dev/slipway/internal/sys/atomicfile"
	"slipway.dev/slipway/internal/text/logcause"
)

// maxLogsBytes bounds what Logs returns.
const maxLogsBytes = 4 << 20

// exitLogBytes is how much of a log is searched for the cause of an exit. It is several times the API server's usage text.
const exitLogBytes = 512 << 10

func (s *Supervisor) logPath(name string) string {
	return filepath.Join(s.options.LogDir, name+".log")
}

// openLog opens a log in append mode, so that the process can keep writing after the log is truncated.
func (s *Supervisor) openLog(name string) (log *os.File, size int64, err error) {
	if err := os.MkdirAll(s.options.LogDir, 0o700); err != nil {
		return nil, 0, err
	}
	log, err = os.OpenFile(s.logPath(name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, 0, err
	}
	if size, err = log.Seek(0, io.SeekEnd); err != nil {
		return nil, 0, errors.Join(err, log.Close())
	}
	return log, size, nil
}

// Logs returns the last lines of a process's log, or as many as fit in 4 MiB
// if lines is not positive. It needs no running supervisor.
func (s *Supervisor) Logs(name string, lines int) (string, error) {
	if !validName.MatchString(name) {
		return "", fmt.Errorf("%q is not the name of a process", name)
	}
	text, err := readEnd(s.logPath(name), 0, maxLogsBytes)
	if err != nil {
		return "", fmt.Errorf("read the log of %s: %w", name, err)
	}
	if lines <= 0 || bytes.Count(text, []byte("\n")) < lines {
		if older, err := readEnd(s.logPath(name)+".1", 0, maxLogsBytes-int64(len(text))); err == nil {
			text = append(older, text...)
		}
	}
	start := len(bytes.TrimSuffix(text, []byte("\n")))
	for range lines {
		if start = bytes.LastIndexByte(text[:start], '\n'); start < 0 {
			break
		}
	}
	if lines <= 0 {
		start = -1
	}
	return string(text[start+1:]), nil
}

// readEnd reads up to limit bytes from the end of a file, but nothing before offset.
// A file that is shorter than offset has been rotated, so offset is ignored.
func readEnd(path string, offset, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	if offset > size {
		offset = 0
	}
	offset = max(offset, size-limit)
	return io.ReadAll(io.NewSectionReader(file, offset, size-offset))
}

func (s *Supervisor) rotateLogs(ctx context.Context) {
	for pause(ctx, slowPoll) {
		for _, process := range s.Status() {
			if err := s.Rotate(process.Name); err != nil {
				logrus.WithField("process", process.Name).WithError(err).Warn("Could not rotate the log")
			}
		}
	}
}

// Rotate copies a full log to <name>.log.1, moves that to .2, and truncates the log in place, because its writer holds it open.
// Run rotates the logs of the processes. A caller may use Rotate for its own log in LogDir.
func (s *Supervisor) Rotate(name string) error {
	path := s.logPath(name)
	log, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	if info, err := log.Stat(); err != nil || info.Size() < s.options.MaxLogBytes {
		return err
	}
	if err := os.Rename(path+".1", path+".2"); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if err := atomicfile.WriteFrom(path+".1", log, 0o600); err != nil {
		// On a full disk, losing the log is better than letting it grow.
		return errors.Join(err, os.Truncate(path, 0))
	}
	// Also copy what was written while the copy was being synced, just before truncating.
	late, err := io.ReadAll(io.LimitReader(log, maxLogsBytes))
	return errors.Join(err, os.Truncate(path, 0), appendTo(path+".1", late))
}

func appendTo(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}

// exitCause returns why a process exited, from what it logged after offset.
func (s *Supervisor) exitCause(name string, offset int64) string {
	text, err := readEnd(s.logPath(name), offset, exitLogBytes)
	if err != nil {
		return ""
	}
	return logcause.Cause(string(text))
}
