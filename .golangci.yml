version: "2"
run:
  timeout: 20m
linters:
  default: none
  enable: [bodyclose, errcheck, errorlint, govet, ineffassign, misspell, nilerr, revive, staticcheck, unconvert, unused]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
