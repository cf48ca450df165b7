version: "2"
run:
  timeout: 20m
linters:
  default: none
  enable: [bodyclose, depguard, errcheck, errorlint, forbidigo, govet, ineffassign, misspell, nilerr, revive, staticcheck, unconvert, unused]
  settings:
    forbidigo:
      forbid: [{pattern: '^(syscall|unix)\.Kill$', msg: 'use process.Signal: a pid of 0 or -1 means many processes'}]
    # Imports point from the front ends, to the controllers, to the driver interfaces and the store, to the types.
    depguard:
      rules:
        types:
          files: ["**/pkg/apis/**"]
          deny: [{pkg: slipway.dev/slipway, desc: the types import nothing of Slipway's}]
        drivers:
          files: ["**/pkg/drivers/**", "**/pkg/store/**", "**/internal/amazon/**", "!$test"]
          deny:
            - {pkg: slipway.dev/slipway/internal/controllers, desc: drivers and the store import no controller}
            - {pkg: slipway.dev/slipway/pkg/provisioner, desc: drivers and the store import no controller}
        controllers:
          files: ["**/internal/controllers/**", "**/pkg/provisioner/**", "!$test"]
          deny:
            - {pkg: slipway.dev/slipway/pkg/drivers/, desc: controllers import no particular driver}
            - {pkg: slipway.dev/slipway/internal/builtin, desc: controllers import no particular driver}
        front-ends:
          files: ["**/pkg/**", "**/internal/controllers/**", "!$test"]
          deny:
            - {pkg: slipway.dev/slipway/internal/cli$, desc: nothing below a front end imports one}
            - {pkg: slipway.dev/slipway/internal/api, desc: nothing below a front end imports one}
            - {pkg: slipway.dev/slipway/internal/service, desc: nothing below a front end imports one}
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
