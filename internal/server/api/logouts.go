package api

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"time"
)

const (
	logoutsFormat = 1
	// Beyond these limits, the oldest logouts are merged into one that covers every earlier session of that user, or of everyone.
	maxLogoutsPerUser = 32
	maxLogouts        = 2000
)

// session identifies one login.
type session struct {
	// ID is empty in a logout that covers all of a user's sessions that expire no later than this one.
	ID string `json:"id,omitempty"`
	// User is a digest of the user's name.
	User string `json:"user"`
	// Expires is in Unix milliseconds. All sessions last equally long, so it also orders them by their start.
	Expires int64 `json:"expires"`
}

func digest(text []byte) string { return fmt.Sprintf("%.12x", sha256.Sum256(text)) }

// logouts are the sessions that have been ended before their cookies expire.
type logouts struct {
	FormatVersion int `json:"formatVersion"`
	// AllUntil ends every session that expires no later, in Unix milliseconds.
	AllUntil int64     `json:"allUntil,omitempty"`
	Sessions []session `json:"sessions,omitempty"`
}

func parseLogouts(text []byte) (l logouts, err error) {
	if len(text) == 0 {
		return logouts{FormatVersion: logoutsFormat}, nil
	}
	if err := json.Unmarshal(text, &l); err != nil {
		return l, err
	}
	if l.FormatVersion != logoutsFormat {
		return l, fmt.Errorf("it has the format version %d, and this Slipway reads %d", l.FormatVersion, logoutsFormat)
	}
	return l, nil
}

func (l logouts) cover(s session) bool {
	return s.Expires <= l.AllUntil || slices.ContainsFunc(l.Sessions, func(ended session) bool {
		return ended.ID == s.ID || ended.ID == "" && ended.User == s.User && s.Expires <= ended.Expires
	})
}

// with returns logouts that also cover a session. They stay within the limits by ending more sessions, never fewer.
func (l logouts) with(s session, now time.Time) logouts {
	// Another replica's clock may be behind.
	forgetBefore := now.Add(-10 * time.Minute).UnixMilli()
	all := slices.DeleteFunc(append(slices.Clone(l.Sessions), s), func(ended session) bool { return ended.Expires < forgetBefore })
	slices.SortStableFunc(all, func(a, b session) int { return cmp.Compare(b.Expires, a.Expires) })

	l.Sessions = nil
	ofUser := 0
	for _, ended := range all {
		if ended.User == s.User {
			ofUser++
			if ofUser > maxLogoutsPerUser+1 {
				continue
			}
			if ofUser > maxLogoutsPerUser {
				ended.ID = ""
			}
		}
		if len(l.Sessions) == maxLogouts {
			l.AllUntil = max(l.AllUntil, ended.Expires)
			break
		}
		l.Sessions = append(l.Sessions, ended)
	}
	return l
}
