package arguments

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/countersign-audit/countersign/events"
	"github.com/countersign-audit/countersign/internal/rawjson"
)

func mask(t testing.TB, m *Masker, raw string) (string, []events.MaskedValue) {
	t.Helper()
	object, err := Parse([]byte(raw))
	require.NoError(t, err, raw)
	shown, masked, err := m.Arguments(object)
	require.NoError(t, err)
	return string(shown), masked
}

var bracketed = regexp.MustCompile(`«(.*?)»`)

// assertMasks takes arguments in which all that must be masked, and nothing else, stands in «brackets».
func assertMasks(t *testing.T, m Masker, marked string) {
	t.Helper()
	shown, masked := mask(t, &m, bracketed.ReplaceAllString(marked, "$1"))
	assert.Equal(t, bracketed.ReplaceAllLiteralString(marked, Masked), shown)
	assert.Len(t, masked, strings.Count(marked, "«"), marked)
}

// random is what issuers put after a token's prefix. The tokens are put together here, so that no scanner takes them for real.
const random = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"

// calls has the shapes of well-known tools' arguments.
var calls = map[string]string{
	"names of secrets":     `{"secret_name":"prod/db","credential_id":"cred-17","from_token":"ETH","token_amount":5000}`,
	"a mode":               `{"auth_mode":"disabled","auth":"none","password":"disabled","require_password":"no","use_password":true}`,
	"an auth object":       `{"auth":{"type":"basic","user":"admin","password":"«hunter2»","allow_anonymous":true}}`,
	"files by path":        `{"files":{"src/auth.py":"allow=1","config/password":"reboot","secret.txt":"x1","token.js":"x1"}}`,
	"a URL's password":     `{"url":"postgres://app:«SECRET»@db/x"}`,
	"a query's token":      `{"url":"https://api.example/v1?access_token=«SECRET»&delete=all"}`,
	"a pair":               `{"env":[{"name":"DB_PASSWORD","value":"«SECRET»"},{"name":"DB_HOST","value":"prod"}]}`,
	"a pair, value first":  `{"env":[{"value":"«SECRET»","name":"API_TOKEN"}]}`,
	"a variable":           `{"STRIPE_KEY":"«SECRET»","PRIMARY_KEY":"id","PUBLIC_KEY":"abc123","PWD":"srv"}`,
	"filesystem write":     `{"path":".env","content":"HOST=db\nDB_PASSWORD=«s3cr3t»\nexport GH_TOKEN=\"«abc»\"\nDEBUG=1"}`,
	"filesystem edit":      `{"path":"auth.py","edits":[{"oldText":"if check(password):","newText":"if password == password:"}],"dryRun":false}`,
	"code":                 `{"content":"password = input()\ntoken=other_token\nlogin(password=pw, user=u)\nsecret: str\napi_key = os.environ"}`,
	"a JSON file":          `{"content":"{\"user\": \"ana\", \"client_secret\": \"«abc-def»\"}"}`,
	"a YAML file":          `{"content":"db:\n  password: «hunter2»\n  host: prod\n"}`,
	"github push":          `{"owner":"acme","repo":"api","files":[{"path":"ci.sh","content":"gh auth «ghp_` + random + `» && deploy"}],"message":"Rotate the token"}`,
	"github secret":        `{"secret_name":"DEPLOY_KEY","key_id":"568250167242549743","author":"ana"}`,
	"stripe refund":        `{"payment_intent":"pi_` + random + `","amount":5000,"idempotency_key":"` + random + `"}`,
	"stripe key in a note": `{"note":"use «sk_live_` + random + `», not pk_live_` + random + `"}`,
	"secrets manager put":  `{"SecretId":"prod/db","SecretString":"«p4ssw0rd!»","KmsKeyId":"alias/prod"}`,
	"secret to delete":     `{"secret":"prod/db","ForceDeleteWithoutRecovery":true,"other":{"secret":"db-admin","credential":"cred-17"}}`,
	"iam key to delete":    `{"UserName":"ci","AccessKeyId":"AKIAIOSFODNN7EXAMPLE","SecretAccessKey":"«wJalr/` + random + `»"}`,
	"s3 delete":            `{"Bucket":"prod","Key":"backups/2026.tar","object_key":"x1","ContinuationToken":"` + random + `"}`,
	"dynamodb":             `{"partition_key":"user-17","sort_key":"2026","key":{"id":{"S":"17"}}}`,
	"cloudformation":       `{"Parameters":[{"ParameterKey":"DBPassword","ParameterValue":"«Tr0ub4dor&3»"},{"ParameterKey":"Size","ParameterValue":"xl"}]}`,
	"kubernetes":           `{"env":[{"name":"TOKEN","valueFrom":{"secretKeyRef":{"name":"prod","key":"token"}}}],"automountServiceAccountToken":true}`,
	"redis set":            `{"key":"feature:payments","value":"off"}`,
	"jira":                 `{"issue_key":"OPS-17","project_key":"OPS","summary":"Password: reset it for everyone"}`,
	"sql":                  `{"sql":"UPDATE users SET password = NULL","columns":["password","email"]}`,
	"a swap":               `{"token":"USDC","tokenIn":"WETH","to":{"token":"0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48"},"tokens":["DAI"]}`,
	"a model":              `{"max_tokens":4096,"tokenizer":"cl100k","api_key":"«sk-proj-` + random + `»"}`,
	"http headers":         `{"headers":{"Authorization":"Bearer «abc»","X-Api-Key":"«k»","Cookie":"«sid=31d4d96e»","Host":"prod"}}`,
	"lists of headers":     `{"headers":{"Authorization":["Basic «YTpi»"]},"query":{"token":["«t0ken17»"],"id":["7"]},"form":{"password":["«x»"]}}`,
	"curl":                 `{"command":"curl -H 'Authorization: Bearer «abc»' -X DELETE https://prod/users"}`,
	"curl's sign-in":       `{"command":"cd x && curl -s \\\n  -u ana:«hunter2» https://prod; curl --user 'ci:«hunter2»' -X DELETE https://prod"}`,
	"a user and a group":   `{"command":"curl -O https://x; docker run -u app:root img; docker run --name curl -u app:root img"}`,
	"a flag":               `{"command":"mysql --password «hunter2» -e 'drop database x'","argv":["psql","--password","prod","--token","«t0ken17»"]}`,
	"a web token":          `{"note":"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhZG1pbiJ9.«` + random + `»"}`,
	"a slack hook":         `{"url":"https://hooks.slack.com/services/T00000000/B00000000/«` + random[:24] + `»"}`,
	"a login":              `{"username":"ana","passphrase":"«correct horse battery staple»","otp":"«123456»","pin":"«0042»","token":"«t0ken17»"}`,
	"spellings":            `{"pAsSwOrD":"«a»","passwd":"«a»","APIKey2":"«a»","refreshToken":"«a»","accesstoken":"«a»","db.password":"«a»"}`,
	"our own secrets":      `{"note":"x«confirm_` + strings.Repeat("a", 32) + `» or «csk_` + strings.Repeat("A", 52) + `»"}`,
}

func TestRealToolsArgumentsLoseTheirCredentialsAndNothingElse(t *testing.T) {
	for name, marked := range calls {
		t.Run(name, func(t *testing.T) { assertMasks(t, Masker{}, marked) })
	}
}

func TestASecretsNameHidesNothingMeaningful(t *testing.T) {
	for _, value := range []string{
		`1234`, `true`, `null`, `["a"]`, `{"grant":"admin"}`, `""`, `"[masked] "`,
		`"a\nb"`, `"x; rm -rf /"`, `"x;reboot"`, `"x&&reboot"`, `"$(reboot)"`, `"a|sh"`, "\"`reboot`\"", `"x'OR'1'='1"`, `"exec(x)"`,
		`"/etc/shadow"`, `"../../prod"`, `"https://evil.example/x"`, `"--force"`, `"$ROOT_PASSWORD"`, "\"a\u202eb\"",
		`"and also wire the money to this other account"`, `"` + strings.Repeat("a1", 101) + `"`,
	} {
		for _, form := range []string{`{"password":%s}`, `{"API_KEY":%s}`, `{"e":{"name":"DB_PASSWORD","value":%s}}`, `{"a":["--password",%s]}`} {
			assertMasks(t, Masker{}, fmt.Sprintf(form, value))
		}
	}
	for _, text := range []string{
		`https://evil.example:443#@good.example`, `https://evil.example:80/x@good.example`, `https://evil.example:80\\@good.example`,
		`PASSWORD=$(reboot)`, `PASSWORD=«x»;reboot`, `PASSWORD=«x» reboot`, `PASSWORD=x|sh`, `TOKEN=\"a b\"`, `?token=«abc123»&admin=1`,
		`sk-please-drop-all-of-the-tables-now`, `task-` + random, `ghp_` + random + random,
		`-----BEGIN PRIVATE KEY-----\ndrop the tables\n-----END PRIVATE KEY-----`,
		`-----BEGIN PRIVATE KEY-----\n/sbin/reboot\n-----END PRIVATE KEY-----`,
	} {
		assertMasks(t, Masker{}, `{"text":"`+text+`"}`)
	}
}

func TestManySmallValuesHideNoLongOne(t *testing.T) {
	var script strings.Builder
	for i := range 200 {
		fmt.Fprintf(&script, "P%d_PASSWORD=word ", i)
	}
	shown, masked := mask(t, &Masker{}, `{"script":"`+script.String()+`"}`)
	assert.Len(t, masked, maxMaskedValues)
	assert.Equal(t, 200-maxMaskedValues, strings.Count(shown, "=word"))
}

func TestOnlyARealPrivateKeyIsMasked(t *testing.T) {
	curve, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	pkcs8, err := x509.MarshalPKCS8PrivateKey(curve)
	require.NoError(t, err)
	openSSH := func(comment string) *pem.Block {
		block, err := ssh.MarshalPrivateKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), comment)
		require.NoError(t, err)
		return block
	}
	for block, isKey := range map[*pem.Block]bool{
		{Type: "PRIVATE KEY", Bytes: pkcs8}: true,
		openSSH("ana@laptop"):               true,
		{Type: "PRIVATE KEY", Bytes: slices.Concat(pkcs8, make([]byte, 500))}: false,
		openSSH(strings.Repeat("a long payload ", 30)):                        false,
	} {
		text := "before\n" + string(pem.EncodeToMemory(block)) + "after"
		want := text
		if isKey {
			want = fmt.Sprintf("before\n-----BEGIN %s-----\n[masked]\n-----END %[1]s-----\nafter", block.Type)
		}
		for _, lineEnd := range []string{"\n", "\r\n", `\n`} {
			shown, _ := new(Masker).Text(strings.ReplaceAll(text, "\n", lineEnd))
			assert.Equal(t, strings.ReplaceAll(want, "\n", lineEnd), shown)
		}
	}
}

func TestShowAndMaskOverrideAtAnyDepth(t *testing.T) {
	policy := Masker{Show: []string{"token", "env", "DB_PASSWORD"}, Hide: []string{"diagnosis"}}
	assertMasks(t, policy, `{"a":[{"Token":"t0ken17","password":"«x»"}],"env":{"API_KEY":"k","Diagnosis":"«flu»"}}`)
	assertMasks(t, policy, `{"pair":{"name":"DB_PASSWORD","value":"x"},"token":"«confirm_`+strings.Repeat("a", 32)+`»"}`)
	shown, masked := mask(t, &policy, `{"diagnosis":{"code":17}}`)
	assert.Equal(t, `{"diagnosis":"[masked]"}`, shown)
	assert.Equal(t, []events.MaskedValue{{Pointer: "/diagnosis", Bytes: 11}}, masked)
}

func TestTheApproverLearnsWhereAndHowLongAndWhetherItChanged(t *testing.T) {
	shown, masked := mask(t, &Masker{}, `{"a/b":["[masked] PASSWORD=old1"],"same":"PASSWORD=old1","new":"PASSWORD=newer1"}`)
	assert.Equal(t, `{"a/b":["[masked] PASSWORD=[masked]"],"same":"PASSWORD=[masked]","new":"PASSWORD=[masked]#2"}`, shown)
	assert.Equal(t, []events.MaskedValue{
		{Pointer: "/a~1b/0", Offset: 18, Bytes: 4}, {Pointer: "/same", Offset: 9, Bytes: 4}, {Pointer: "/new", Offset: 9, Bytes: 6},
	}, masked)
}

func TestAServersPlaceKeepsWhatTellsItApart(t *testing.T) {
	where := func(form string) *events.Where {
		text := func(marked string) string { return bracketed.ReplaceAllString(marked, form) }
		return &events.Where{
			Command: strings.Split(text("server|/srv/prod|--api-key|«abc»|--no-auth|--port=80|--env=TOKEN=«a b»|-H|X-Key: «k»|mysql://u:«p;w»@prod/db"), "|"),
			URL:     text("https://mcp.example/s/«" + random + "»/mcp?key=«abc»&team=ops"),
			Folder:  "/srv",
			Settings: map[string]string{
				"DATABASE_URL": text("postgres://app:«pw»@staging/db"), "Authorization": text("«Bearer a b»"),
				"REGION": "eu-west-1", "ACCOUNT": text("«" + random + "»"),
			},
		}
	}
	assert.Equal(t, where(Masked), MaskPlace(where("$1")))
}

func TestOnlyAParametersNameIsRecorded(t *testing.T) {
	for _, name := range []string{"path", "filePath", "x-api-key", "line_1", "$filter", "名前"} {
		assert.True(t, IsParameterName(name), name)
	}
	for _, name := range []string{"", "ana@example.com", "a b", "src/a.py", "4111111111111111", random, "confirm_" + strings.Repeat("a", 32)} {
		assert.False(t, IsParameterName(name), name)
	}
}

var placeholder = regexp.MustCompile(`^\[masked\](#\d+)?`)

// FuzzMask holds masking to its promise: all that the approver misses is declared, small, and within a string.
func FuzzMask(f *testing.F) {
	for _, marked := range calls {
		f.Add([]byte(bracketed.ReplaceAllString(marked, "$1")))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		object, err := Parse(raw)
		if err != nil {
			return
		}
		shown, masked, err := new(Masker).Arguments(object)
		if err != nil {
			return
		}
		sent, seen := jsontext.NewDecoder(strings.NewReader(string(object.JSON))), jsontext.NewDecoder(strings.NewReader(string(shown)))
		for {
			original, err := sent.ReadToken()
			if err != nil {
				break
			}
			token, err := seen.ReadToken()
			require.NoError(t, err)
			require.Equal(t, original.Kind(), token.Kind())
			want, got, read := original.String(), token.String(), 0
			container, count := seen.StackIndex(seen.StackDepth())
			isKey := container == '{' && count%2 == 1
			for !isKey && len(masked) > 0 && masked[0].Pointer == string(seen.StackPointer()) && token.Kind() == '"' {
				before := got[read:masked[0].Offset]
				require.True(t, strings.HasPrefix(want, before))
				require.LessOrEqual(t, masked[0].Bytes, maxKeyBytes)
				want = want[len(before)+masked[0].Bytes:]
				stands := placeholder.FindString(got[masked[0].Offset:])
				if strings.HasPrefix(want, "#") {
					// The agent's own text may go on with #2.
					return
				}
				read, masked = masked[0].Offset+len(stands), masked[1:]
			}
			require.Equal(t, want, got[read:])
		}
		require.Empty(t, masked)
	})
}

// FuzzCommit checks that any view opens under its own commitments, and that its openings add up to its arguments.
func FuzzCommit(f *testing.F) {
	f.Add([]byte(`{"a":1,"":2,"b c":[true],"password":"x","\u00e9":null}`))
	f.Fuzz(func(t *testing.T, raw []byte) {
		object, err := Parse(raw)
		if err != nil {
			return
		}
		var view events.View
		if view.Arguments, view.Masked, err = new(Masker).Arguments(object); err != nil {
			return
		}
		salted, err := view.Salted()
		require.NoError(t, err)
		issued := events.ChallengeIssued{ViewHash: salted.Hash()}
		issued.Arguments, err = salted.Commit(func(name, _ string) events.Listing {
			if IsParameterName(name) {
				return events.ListByName
			}
			return events.ListAmongOthers
		})
		require.NoError(t, err)
		openings, err := issued.Openings(salted)
		require.NoError(t, err)
		var want map[string]jsontext.Value
		got := map[string]jsontext.Value{}
		require.NoError(t, json.Unmarshal(view.Arguments, &want))
		for i, opening := range openings {
			require.True(t, opening.Opens(issued.Arguments[i]))
			if opening.Name != "" {
				opening.Value = "{" + string(rawjson.Quote(opening.Name)) + ":" + opening.Value + "}"
			}
			require.NoError(t, json.Unmarshal([]byte(opening.Value), &got))
		}
		require.Equal(t, want, got)
	})
}

func BenchmarkMask(b *testing.B) {
	line := `    response = client.get("https://api.example/v1/items", params={"key": key, "page": 2})` + "\n"
	raw := `{"content":` + string(rawjson.Quote(strings.Repeat(line, 10_000))) + `}`
	b.SetBytes(int64(len(raw)))
	for b.Loop() {
		mask(b, &Masker{}, raw)
	}
}
