package logcause

import (
	"strings"
	"testing"
)

const trace = `
goroutine 1 [running]:
go.etcd.io/bbolt.(*DB).meta(0xc0001, {0x1, 0x2})
	go.etcd.io/bbolt@v1.4.3/db.go:1099 +0x1a5
main.main()
	/src/main.go:12 +0x1d
created by example.com/server.Start in goroutine 1
	example.com/server/start.go:7 +0x25
`

func TestTheCauseIsWholeAndIsNoStackTrace(t *testing.T) {
	for name, c := range map[string]struct{ log, want string }{
		"a flag, before the usage text": {
			"I0104 10:00:00.000001       1 flags.go:64] starting\nError: unknown flag: --x\nUsage:\n      --strict   refuse an unknown flag\n",
			"Error: unknown flag: --x",
		},
		"a value of several lines": {
			"E0104 10:00:00.000001       1 run.go:72] \"command failed\" err=<\n\tcannot load the policy:\n\t  line 3: no such level\n >\n",
			`"command failed" err="cannot load the policy: line 3: no such level"`,
		},
		"a panic": {"starting\npanic: freepages: failed to get all reachable pages\n" + trace, "panic: freepages: failed to get all reachable pages"},
		"etcd's JSON": {
			`{"level":"fatal","ts":"2027-01-04","msg":"failed to open the database","error":"invalid database","stacktrace":"main.main\n\tmain.go:3"}` + "\n",
			"fatal: failed to open the database: invalid database",
		},
		"a trace that nothing announces": {"one\ntwo\nthree\nSIGABRT: abort\n" + strings.Repeat(trace, 50), "two | three | SIGABRT: abort"},
		"control characters":             {"error: a\x1b[2Jb\n", "error: a [2Jb"},
		"nothing":                        {"", ""},
	} {
		if got := Cause(c.log); got != c.want {
			t.Errorf("%s: the cause is %q, want %q", name, got, c.want)
		}
	}
}

func TestAnExcerptEndsWithWhatCameBeforeTheStackTrace(t *testing.T) {
	got := Excerpt(strings.Repeat("older\n", 20) + "panic: broken\n" + strings.Repeat(trace, 20))
	if want := strings.Repeat("older\n", excerptLines-1) + "panic: broken\n"; got != want {
		t.Errorf("the excerpt is %q, want %q", got, want)
	}
}
