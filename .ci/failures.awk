# Takes the output of `go test -v`, and prints how each message of each failed test begins, and each panic.
/^=== (RUN|CONT|NAME) / { test = $3; lines = 0; if ($2 == "RUN") said[test] = ""; next }
/^(panic|fatal error): / { panic = 8 }
panic > 0 { panic--; print }
/^ *--- FAIL: / { printf "%s said:\n%s", $3, said[$3] }
/^ *--- (FAIL|PASS|SKIP): / { lines = 0 }
/^ +[^ ]+\.go:[0-9]+: / { lines = 4 }
lines > 0 { lines--; said[test] = said[test] substr($0, 1, 500) "\n" }
