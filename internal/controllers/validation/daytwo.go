package validation

import (
	"fmt"
	"time"
	_ "time/tzdata" // Not every machine has the zones.

	"k8s.io/apimachinery/pkg/util/validation/field"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/security/pki"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func checkMaintenance(p *problems, path *field.Path, m *v1.Maintenance) {
	if m == nil {
		return
	}
	if _, err := time.LoadLocation(m.TimeZone); err != nil || m.TimeZone == "Local" {
		p.add(path.Child("timeZone"), fmt.Sprintf("%q is not a time zone such as Europe/Berlin", m.TimeZone))
	}
	for i, w := range m.Windows {
		if w.Duration.Duration < time.Minute || w.Duration.Duration > 7*24*time.Hour {
			p.add(path.Child("windows").Index(i).Child("duration"), "must be between a minute and a week")
		}
	}
}

func checkPKI(p *problems, path *field.Path, settings v1.PKI) {
	if lifetime := settings.CertificateLifetime; lifetime != nil && (lifetime.Duration < time.Minute || lifetime.Duration > pki.AuthorityLifetime) {
		p.add(path.Child("certificateLifetime"), "must be between a minute and ten years")
	}
}

func checkSnapshots(p *problems, path *field.Path, snapshots *v1.Snapshots) {
	if snapshots == nil {
		return
	}
	if snapshots.Disabled && snapshots.Schedule != "" {
		p.add(path.Child("schedule"), "would be ignored, because disabled is true; remove one of the two")
	}
	if snapshots.Disabled && snapshots.Retention != 0 {
		p.add(path.Child("retention"), "would be ignored, because disabled is true; remove one of the two")
	}
	if snapshots.Schedule != "" {
		if _, err := snapshot.ParseSchedule(snapshots.Schedule); err != nil {
			p.add(path.Child("schedule"), err.Error())
		}
	}
	if s3 := snapshots.S3; s3 != nil {
		if err := (snapshot.Bucket{S3: *s3}).Check(); err != nil {
			p.add(path.Child("s3"), err.Error())
		}
	}
}
