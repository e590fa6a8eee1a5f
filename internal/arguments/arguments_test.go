package arguments

import (
	"bytes"
	"encoding/json"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func canonical(t *testing.T, raw string) string {
	t.Helper()
	object, err := Parse([]byte(raw))
	require.NoError(t, err)
	form, err := object.Canonical()
	require.NoError(t, err)
	return string(form)
}

func TestTheCanonicalForm(t *testing.T) {
	require.Equal(t, `{"a":[0,0,1e2,-15e-1,9007199254740993e0],"b":{"\n":"é/","z":null}}`,
		canonical(t, ` {"b":{"z":null,"\u000a":"\u00e9\/"}, "a":[-0.0,0e5,100,-1.50,9007199254740993]} `))
	require.Equal(t, "{}", canonical(t, "null"))
}

func TestTheOrderOfKeysThatDifferOnlyInCaseIsPartOfTheMeaning(t *testing.T) {
	require.NotEqual(t, canonical(t, `{"x":[{"N":1000,"o":{},"n":1}]}`), canonical(t, `{"x":[{"n":1,"o":{},"N":1000}]}`))
	require.Equal(t, canonical(t, `{"x":{"N":1000.0,"n":1}}`), canonical(t, `{ "x": {"N":1e3, "n":1} }`))
	require.Equal(t, canonical(t, `{"n":[{"N":1},{"n":2}],"a":{"n":3}}`), canonical(t, `{"a":{"n":3},"n":[{"N":1},{"n":2}]}`))
}

func TestNumbersAreEqualExactlyWhenTheirValuesAre(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	number := func() string {
		return pick("", "-") + pick("0", "1", "10", "100", "11") + pick("", ".0", ".1", ".01", ".10") + pick("", "e1", "E-1", "e+2", "e-02")
	}
	equal := 0
	for range 20_000 {
		a, b := number(), number()
		x, _ := new(big.Rat).SetString(a)
		y, _ := new(big.Rat).SetString(b)
		same := canonical(t, `{"n":`+a+`}`) == canonical(t, `{"n":`+b+`}`)
		require.Equal(t, x.Cmp(y) == 0, same, "%s and %s", a, b)
		if same && a != b {
			equal++
		}
	}
	require.Greater(t, equal, 100)
}

func TestTheReasonComesOutBesideTheTokenInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		own := []string{`"_confirmation_token":"T"`, `"_confirmation_reason" : "why, \"then\""`}
		others := []string{`"a":1`, `"b":{"_confirmation_reason":2}`}[:random.IntN(3)]
		members := slices.Concat(own, others)
		random.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
		raw := "{ " + strings.Join(members, []string{",", " ,\n "}[random.IntN(2)]) + " }"
		object, err := Parse([]byte(raw))
		require.NoError(t, err, raw)
		require.JSONEq(t, "{"+strings.Join(others, ",")+"}", string(object.JSON), raw)
		require.Equal(t, []string{"T", `why, "then"`}, []string{object.Token, object.Reason})
	}
}

func TestTheTokenComesOutWhereverItStands(t *testing.T) {
	for raw, want := range map[string]string{
		`{"_confirmation_token":"T"}`:                               `{}`,
		`{ "_confirmation_token" : "T" , "a":1.0}`:                  `{ "a":1.0}`,
		`{"a":1.0 , "_confirmation_token":"T"}`:                     `{"a":1.0}`,
		`{"a":1,"\u005fconfirmation_token":"T","b":{}}`:             `{"a":1,"b":{}}`,
		`{"_confirmation_token":"T","a":{"_confirmation_token":1}}`: `{"a":{"_confirmation_token":1}}`,
	} {
		object, err := Parse([]byte(raw))
		require.NoError(t, err)
		require.Equal(t, [2]string{want, "T"}, [2]string{string(object.JSON), object.Token})
	}
	object, err := Parse([]byte(`{"_confirmation_token":null}`))
	require.NoError(t, err)
	require.Empty(t, object.Token)
}

func FuzzCanonical(f *testing.F) {
	for _, seed := range []string{
		`{}`, `{"b":1.0,"a":[1e2,-0,{"z":"\u00e9"}]}`, `{"_confirmation_token":"t","a":1}`, `{"a":1,"a":2}`, `{"a":`, `{"password":{"x":[1]}}`, `{"\ud83d\ude00":0.10}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		object, err := Parse(raw)
		if err != nil {
			return
		}
		require.True(t, json.Valid(object.JSON))
		form, err := object.Canonical()
		if err != nil {
			return
		}
		var spaced bytes.Buffer
		require.NoError(t, json.Indent(&spaced, object.JSON, "", "\t"))
		require.Equal(t, string(form), canonical(t, spaced.String()))
	})
}
