package setup

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"text/template"
)

// KillMode=mixed lets the engine, a child, outlive the last seal. PATH is for npm, which fetches that engine once.
const systemdInstructions = `Save this as ~/.config/systemd/user/countersign.service:

[Unit]
Description=Countersign audit pipeline

[Service]
ExecStart={{range $i, $word := .Command}}{{if $i}} {{end}}{{argument $word}}{{end}}
{{range $name, $value := .Variables}}Environment={{setting (print $name "=" $value)}}
{{end -}}
KillMode=mixed
Restart=on-failure
RestartSec=2

[Install]
WantedBy=default.target

   Then run: systemctl --user enable --now countersign
   On a machine that you log out of, also: loginctl enable-linger
`

const launchdInstructions = `Save this as ~/Library/LaunchAgents/countersign.audit-ingest.plist:

<?xml version="1.0" encoding="UTF-8"?>
<plist version="1.0">
<dict>
  <key>Label</key><string>countersign.audit-ingest</string>
  <key>ProgramArguments</key>
  <array>{{range .Command}}
    <string>{{html .}}</string>{{end}}
  </array>
  <key>EnvironmentVariables</key>
  <dict>{{range $name, $value := .Variables}}<key>{{$name}}</key><string>{{html $value}}</string>{{end}}</dict>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><true/>
  <key>StandardErrorPath</key><string>{{html .UserDir}}/Library/Logs/countersign.log</string>
</dict>
</plist>

   Then run: launchctl bootstrap gui/$(id -u) ~/Library/LaunchAgents/countersign.audit-ingest.plist
`

// envEngine names a ClickHouse engine that was fetched by hand. The package that reads it is too large to link here.
const envEngine = "CHDB_LIB_PATH"

// systemd expands % in any setting, and $ in a command's arguments.
func systemdSetting(text string) string { return strconv.Quote(strings.ReplaceAll(text, "%", "%%")) }

func systemdArgument(text string) string { return systemdSetting(strings.ReplaceAll(text, "$", "$$")) }

// serviceInstructions say how to keep a command running for this user.
func serviceInstructions(system string, command []string) (string, error) {
	source := systemdInstructions
	if system == "darwin" {
		source = launchdInstructions
	}
	unit, err := template.New("").Funcs(template.FuncMap{"setting": systemdSetting, "argument": systemdArgument}).Parse(source)
	if err != nil {
		return "", err
	}
	// launchd expands no ~. Without a home folder the path is still one that it can use.
	userDir, _ := os.UserHomeDir()
	variables := map[string]string{"PATH": absolutePATH()}
	if engine := os.Getenv(envEngine); engine != "" {
		if variables[envEngine], err = filepath.Abs(engine); err != nil {
			return "", err
		}
	}
	var text strings.Builder
	err = unit.Execute(&text, struct {
		Command   []string
		Variables map[string]string
		UserDir   string
	}{command, variables, userDir})
	return text.String(), err
}
