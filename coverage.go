//go:build coverage

package main

import _ "slipway.dev/slipway/test/support/coverage"
