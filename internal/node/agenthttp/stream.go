package agenthttp

import (
	"io"
	"net"
)

// Stream makes a connection of a program's standard input and output. Closing it calls end, as does the end of either.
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
