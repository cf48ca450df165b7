package agenthttp

import (
	"io"
	"net"
)

// Stream turns a process's standard input and output into a connection. end is called when it is closed or either side ends.
func Stream(in io.Writer, out io.Reader, end func()) net.Conn {
	ours, theirs := net.Pipe()
	relay := func(to io.Writer, from io.Reader) {
		_, _ = io.Copy(to, from)
		_ = theirs.Close()
		end()
	}
	go relay(in, theirs)
	go relay(theirs, out)
	return ours
}
