package api

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

var noon = time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)

func loginAt(user string, second int) session {
	started := noon.Add(time.Duration(second) * time.Second)
	return session{ID: digest(fmt.Append(nil, user, second)), User: digest([]byte(user)), Expires: started.Add(sessionLifetime).UnixMilli()}
}

func TestLogoutsStayBoundedAndForgetNoSessionThatHasNotExpired(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var stored logouts
	var ended []session
	for _, second := range random.Perm(2 * maxLogouts) {
		// A few users log out often, and many once.
		s := loginAt(fmt.Sprint("user", random.IntN(1+random.IntN(4)*maxLogouts)), second)
		stored, ended = stored.with(s, noon), append(ended, s)
	}
	if text, _ := json.Marshal(stored); len(stored.Sessions) > maxLogouts || len(text) > 256<<10 {
		t.Errorf("%d logouts take %d bytes", len(stored.Sessions), len(text))
	}
	for _, s := range ended {
		if !stored.cover(s) {
			t.Fatalf("%+v works again", s)
		}
	}
	if stored.cover(loginAt("user0", 2*maxLogouts)) {
		t.Error("a new login is refused")
	}
	if later := stored.with(loginAt("late", 86400), noon.Add(24*time.Hour)); len(later.Sessions) != 1 {
		t.Errorf("%d logouts are kept after their cookies have expired", len(later.Sessions)-1)
	}
}

func TestOneUsersLogoutsEndNoOtherUsersSession(t *testing.T) {
	var stored logouts
	for second := range 2 * maxLogouts {
		stored = stored.with(loginAt("busy", 1+second), noon)
	}
	if stored.cover(loginAt("quiet", 0)) || len(stored.Sessions) > maxLogoutsPerUser+1 {
		t.Errorf("%d logouts are kept, and all sessions end until %d", len(stored.Sessions), stored.AllUntil)
	}
}

func TestLogoutsInANewerFormatAreRefused(t *testing.T) {
	if _, err := parseLogouts([]byte(`{"formatVersion": 2}`)); err == nil {
		t.Error("they are read as if there were none")
	}
}
