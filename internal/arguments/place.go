package arguments

import (
	"strings"

	"github.com/countersign-audit/countersign/events"
	"github.com/countersign-audit/countersign/internal/lazy"
)

var (
	mentionsSecret = lazy.Regexp(`(?i)pass|secret|token|key|auth|credential|cookie|session|sig`)
	anyUserinfo    = lazy.Regexp(`(://[^\s:/@]*:)\S*@`)
	anyAssignment  = lazy.Regexp(`([\w.-]+)(=|: ?)([^=/&;][^&;]*)`)
	anyRun         = lazy.Regexp(`[\w+=-]{20,}`)
	anyUUID        = lazy.Regexp(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
)

// MaskPlace masks a server's command line, URL and settings. The operator wrote
// them, and no agent can hide anything there, so here doubt counts for masking.
func MaskPlace(where *events.Where) *events.Where {
	if where == nil {
		return nil
	}
	masked := &events.Where{Folder: where.Folder, Settings: map[string]string{}}
	masked.URL = anyUUID().ReplaceAllLiteralString(maskSetting("", where.URL), Masked)
	flag := ""
	for _, word := range where.Command {
		if strings.HasPrefix(word, "-") {
			flag = ""
		}
		masked.Command = append(masked.Command, maskSetting(flag, word))
		flag = ""
		if strings.HasPrefix(word, "-") && !strings.Contains(word, "=") {
			flag = word
		}
	}
	for name, value := range where.Settings {
		masked.Settings[name] = maskSetting(name, value)
	}
	return masked
}

func mayBeSecret(name string) bool {
	return mentionsSecret().MatchString(name) || secrecyOf(name) != notSecret
}

func maskSetting(name, value string) string {
	if mayBeSecret(name) && value != "" && !settings[strings.ToLower(value)] {
		return Masked
	}
	value, _ = new(Masker).Text(value)
	value = anyUserinfo().ReplaceAllString(value, "${1}"+Masked+"@")
	value = maskAssignments(value)
	return anyRun().ReplaceAllStringFunc(value, func(run string) string {
		if looksGenerated(run) {
			return Masked
		}
		return run
	})
}

// maskAssignments looks into the value of an innocent name too, as in --env=TOKEN=… or --header=X-Key: ….
func maskAssignments(text string) string {
	return anyAssignment().ReplaceAllStringFunc(text, func(assignment string) string {
		part := anyAssignment().FindStringSubmatch(assignment)
		name, sign, value := part[1], part[2], part[3]
		if mayBeSecret(name) && !strings.HasPrefix(value, Masked) {
			return name + sign + Masked
		}
		return name + sign + maskAssignments(value)
	})
}
