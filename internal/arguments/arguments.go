// Package arguments reads a call's JSON arguments for the gate: what they mean,
// and what a person and the record may see of them. It streams, so memory stays
// in proportion to the input.
package arguments

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/cases"
)

// The arguments that are for the gate, and not for the tool.
const (
	// OwnPrefix begins the key of each.
	OwnPrefix = "_confirmation_"
	// TokenKey carries a confirmation token.
	TokenKey = OwnPrefix + "token"
	// ReasonKey carries the agent's reason for the call.
	ReasonKey = OwnPrefix + "reason"
)

// Limits on one call's arguments.
const (
	MaxBytes = 16 << 20
	MaxDepth = 64
)

// An Object is a call's arguments with the token and the reason taken out.
type Object struct {
	// JSON has the caller's own bytes for every value.
	JSON   []byte
	Token  string
	Reason string
	// keys maps each top-level key, case-folded, to its spelling.
	keys map[string]string
	// Ambiguous is set if two top-level keys differ only in case: servers disagree on which counts.
	Ambiguous error
}

// HasKey reports whether a server might read key from the arguments, as some ignore letter case.
func (o Object) HasKey(key string) bool {
	_, ok := o.keys[fold(key)]
	return ok
}

// folder is safe for many goroutines, since folding keeps no state.
var folder = cases.Fold()

func fold(key string) string {
	if strings.ContainsFunc(key, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return folder.String(key)
	}
	return strings.ToLower(key)
}

// Parse checks that raw is one JSON object, with no repeated key at any depth. No arguments and null mean {}.
func Parse(raw []byte) (Object, error) {
	if len(raw) > MaxBytes {
		return Object{}, fmt.Errorf("they have %d bytes, and the limit is %d", len(raw), MaxBytes)
	}
	raw = bytes.Trim(raw, " \t\r\n")
	if len(raw) == 0 || string(raw) == "null" {
		return Object{JSON: []byte("{}")}, nil
	}
	if raw[0] != '{' {
		return Object{}, errors.New("they are not a JSON object")
	}
	object := Object{JSON: raw, keys: map[string]string{}}
	dec := jsontext.NewDecoder(bytes.NewBuffer(raw))
	if _, err := dec.ReadToken(); err != nil {
		return Object{}, plain(err)
	}
	for dec.PeekKind() != '}' {
		if err := object.readMember(dec, raw); err != nil {
			return Object{}, plain(err)
		}
	}
	if _, err := dec.ReadToken(); err != nil {
		return Object{}, plain(err)
	}
	if dec.InputOffset() != int64(len(raw)) {
		return Object{}, errors.New("something follows the JSON object")
	}
	return object, nil
}

func (o *Object) readMember(dec *jsontext.Decoder, raw []byte) error {
	start := dec.InputOffset()
	name, err := dec.ReadToken()
	if err != nil {
		return err
	}
	key := name.String()
	value, err := dec.ReadValue()
	if err != nil {
		return err
	}
	if key != TokenKey && key != ReasonKey {
		folded := fold(key)
		if other, ok := o.keys[folded]; ok {
			o.Ambiguous = fmt.Errorf("the keys %.80q and %.80q differ only in letter case", other, key)
		}
		o.keys[folded] = key
		return nil
	}
	if key == TokenKey {
		o.Token = textOf(value)
	} else {
		o.Reason = textOf(value)
	}
	// From start, the member comes with the comma before it; the first has to take the one after it.
	rest := raw[dec.InputOffset():]
	if len(o.keys) == 0 {
		o.JSON = append([]byte("{"), bytes.TrimPrefix(bytes.TrimLeft(rest, " \t\r\n"), []byte(","))...)
		return nil
	}
	// An earlier cut has left all from here to the end as it was.
	before := o.JSON[:len(o.JSON)-len(raw[start:])]
	o.JSON = append(bytes.Clone(before), rest...)
	return nil
}

// textOf reads an optional parameter, which models fill with null or "" when they have nothing for it.
func textOf(value jsontext.Value) string {
	if text, err := jsontext.AppendUnquote(nil, value); err == nil {
		return string(text)
	}
	if value.Kind() == 'n' {
		return ""
	}
	return string(value)
}

// plain gives the cause and the place, and leaves out the parser's own name.
func plain(err error) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		if errors.Is(err, jsontext.ErrDuplicateName) {
			return fmt.Errorf("duplicate key %.80q", syntax.JSONPointer.LastToken())
		}
		return fmt.Errorf("%w at byte %d", syntax.Err, syntax.ByteOffset)
	}
	return err
}

// A rewriter copies JSON token by token, and lets its user replace values on the way.
type rewriter struct {
	dec *jsontext.Decoder
	enc *jsontext.Encoder
	// value may consume and write the next value itself, and says whether it did. key is empty inside an array.
	value func(r *rewriter, key string) (bool, error)
}

func rewrite(object []byte, value func(r *rewriter, key string) (bool, error)) ([]byte, error) {
	out := bytes.NewBuffer(make([]byte, 0, len(object)))
	// Parse has refused repeated keys.
	lenient := jsontext.AllowDuplicateNames(true)
	r := &rewriter{dec: jsontext.NewDecoder(bytes.NewBuffer(object), lenient), enc: jsontext.NewEncoder(out, lenient), value: value}
	err := r.copyValue("")
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}

func (r *rewriter) copyValue(key string) error {
	if done, err := r.value(r, key); done || err != nil {
		return err
	}
	kind := r.dec.PeekKind()
	if _, err := r.copyToken(); err != nil || (kind != '{' && kind != '[') {
		return err
	}
	if r.dec.StackDepth() > MaxDepth {
		return fmt.Errorf("they nest deeper than %d levels", MaxDepth)
	}
	for r.dec.PeekKind() != '}' && r.dec.PeekKind() != ']' {
		member := ""
		if kind == '{' {
			name, err := r.copyToken()
			if err != nil {
				return err
			}
			member = name.String()
		}
		if err := r.copyValue(member); err != nil {
			return err
		}
	}
	_, err := r.copyToken()
	return err
}

func (r *rewriter) copyToken() (jsontext.Token, error) {
	token, err := r.dec.ReadToken()
	if err != nil {
		return token, err
	}
	return token, r.enc.WriteToken(token)
}
