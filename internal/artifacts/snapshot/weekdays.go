package snapshot

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	weekdays = []string{"sun", "mon", "tue", "wed", "thu", "fri", "sat"}
	// untilSunday matches a day, or a range with an optional step, that ends on the Sunday after Saturday.
	untilSunday = regexp.MustCompile(`(?i)^(?:0?7|(\w+)-(?:0?7|sun)(?:/([1-9][0-9]?))?)$`)
)

// portableSchedule rewrites syntax that cron accepts but the agents' parser does not: Sunday as day 7, and spaces around "@daily".
// It returns every other schedule unchanged, so that no node config changes.
func portableSchedule(text string) string {
	if trimmed := strings.TrimSpace(text); strings.HasPrefix(trimmed, "@") {
		return trimmed
	}
	fields := strings.Fields(text)
	if len(fields) != 5 {
		return text
	}
	items := strings.Split(fields[4], ",")
	for i, item := range items {
		items[i] = sundayAsZero(item)
	}
	days := strings.Join(items, ",")
	if days == fields[4] {
		return text
	}
	return strings.Join(append(fields[:4], days), " ")
}

// sundayAsZero lists the days of an item that ends on day 7.
func sundayAsZero(item string) string {
	parts := untilSunday.FindStringSubmatch(item)
	if parts == nil {
		return item
	}
	from, stepText := strings.ToLower(parts[1]), parts[2]
	if from == "" {
		return "0"
	}
	first, err := strconv.Atoi(from)
	if err != nil {
		first = slices.Index(weekdays, from)
	}
	onlySunday := first == 0 && strings.Contains(strings.ToLower(item), "-sun")
	if first < 0 || first > 7 || onlySunday {
		return item
	}
	step, _ := strconv.Atoi(stepText)
	var days []string
	for day := first; day <= 7; day += max(step, 1) {
		days = append(days, strconv.Itoa(day%7))
	}
	return strings.Join(days, ",")
}
