package pluginwire

import (
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
)

// The limits of the protocol.
const (
	// MaxMessageBytes bounds a request and a reply.
	MaxMessageBytes = 16 << 20
	maxStateBytes   = 4 << 20
	maxText         = 2000
	// maxMessage is far more than is shown. Callers mask secrets first and shorten the text afterwards, so no part of a secret is left.
	maxMessage = 32 * maxText
	maxWord    = 253
	maxItems   = 10000
	maxSecrets = 100
	maxWaits   = 100
	maxEvents  = 10
	// The delays keep a plugin from being called in a tight loop, or never again.
	shortestDelay = 50 * time.Millisecond
	longestDelay  = 10 * time.Minute
)

func truncate(text string, length int) string {
	return strings.ToValidUTF8(text[:min(len(text), length)], "")
}

func word(text string) string    { return truncate(text, maxWord) }
func message(text string) string { return truncate(text, maxMessage) }

// validUTF8 prepares a plugin's text for sending, since protobuf refuses a string that is not UTF-8.
func validUTF8(text string) string { return strings.ToValidUTF8(text, "?") }

func isObjectName(text string) bool { return len(validation.IsDNS1123Subdomain(text)) == 0 }

func first[T any](list []T, count int) []T { return list[:min(len(list), count)] }

func each[From, To any](list []From, convert func(From) To) (converted []To) {
	for _, item := range list {
		converted = append(converted, convert(item))
	}
	return converted
}

func eachValue[From, To any](all map[string]From, convert func(From) To) map[string]To {
	if len(all) == 0 {
		return nil
	}
	converted := make(map[string]To, len(all))
	for key, item := range all {
		converted[key] = convert(item)
	}
	return converted
}

// Words converts between lists of string types.
func Words[To, From ~string](list []From) []To {
	return each(list, func(word From) To { return To(word) })
}

func delay(milliseconds int64) time.Duration {
	if milliseconds <= 0 {
		return 0
	}
	return max(time.Duration(min(milliseconds, longestDelay.Milliseconds()))*time.Millisecond, shortestDelay)
}

func packTime(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.Unix()
}

// unixTime returns the zero time for one that a status could not hold.
func unixTime(seconds int64) time.Time {
	if seconds <= 0 || seconds >= 1<<37 {
		return time.Time{}
	}
	return time.Unix(seconds, 0)
}
