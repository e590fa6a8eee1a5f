package setup

import (
	"encoding/xml"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

var awkwardCommand = []string{"/opt/R&D tools/audit-ingest", "--home", `/home/<ana>/100% "$HOME"`}

func TestASystemdUnitKeepsAwkwardPathsWhole(t *testing.T) {
	text, err := serviceInstructions("linux", awkwardCommand)
	require.NoError(t, err)
	require.Contains(t, text, "\n"+`ExecStart="/opt/R&D tools/audit-ingest" "--home" "/home/<ana>/100%% \"$$HOME\""`+"\n")
}

func TestAUnitFindsAnEngineThatWasFetchedByHand(t *testing.T) {
	t.Setenv("CHDB_LIB_PATH", "/opt/engine/libchdb.so")
	for system, setting := range map[string]string{
		"linux":  "\n" + `Environment="CHDB_LIB_PATH=/opt/engine/libchdb.so"` + "\n",
		"darwin": "<key>CHDB_LIB_PATH</key><string>/opt/engine/libchdb.so</string>",
	} {
		text, err := serviceInstructions(system, awkwardCommand)
		require.NoError(t, err)
		require.Contains(t, text, setting)
	}
}

func TestALaunchdUnitKeepsAwkwardPathsWhole(t *testing.T) {
	text, err := serviceInstructions("darwin", awkwardCommand)
	require.NoError(t, err)
	var plist struct {
		Arguments []string `xml:"dict>array>string"`
	}
	require.NoError(t, xml.Unmarshal([]byte(regexp.MustCompile(`(?s)<\?xml.*</plist>`).FindString(text)), &plist))
	require.Equal(t, awkwardCommand, plist.Arguments)
}
