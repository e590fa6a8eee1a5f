package arguments

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/countersign-audit/countersign/events"
	"github.com/countersign-audit/countersign/internal/rawjson"
)

// Masked stands in for a value that nobody may see.
const Masked = events.Masked

// Many small values could hide what one can't. Past these limits the rest of a call is shown as it is.
const (
	maxMaskedValues = 64
	maxMaskedBytes  = 16 << 10
)

const (
	// maxPointerBytes bounds the list of what was masked, which the policy's names can make of any length.
	maxPointerBytes = 1 << 20
	// maxPairBytes is how far into its object the name of a name and value pair is looked for.
	maxPairBytes = 1024
)

// A Masker masks the parts of one view. Left to itself it masks only what is surely
// a credential and too small to hide anything: never a number, an object, a list or free text.
type Masker struct {
	// Show and Hide name keys, at any depth and in any letter case, whose values are never masked, or always and whole.
	Show, Hide []string

	values, bytes int
	// seen has the different credentials that texts have had under each name.
	seen map[string][]string
	// changed has the places in the arguments where something was masked, and is true if that was the whole value.
	changed map[jsontext.Pointer]bool
}

// Names reports whether a policy's list names a key.
func Names(list []string, key string) bool {
	return slices.ContainsFunc(list, func(name string) bool { return strings.EqualFold(name, key) })
}

// Renew gives the next part of the view limits of its own.
func (m *Masker) Renew() { m.values, m.bytes = 0, 0 }

func (m *Masker) admit(credential string) bool {
	if m.values >= maxMaskedValues || m.bytes+len(credential) > maxMaskedBytes {
		return false
	}
	m.values++
	m.bytes += len(credential)
	return true
}

// placeholder numbers a name's second and later values, so that a diff shows a changed credential as a change.
func (m *Masker) placeholder(name, credential string) string {
	if name == "" {
		return Masked
	}
	if m.seen == nil {
		m.seen = map[string][]string{}
	}
	if !slices.Contains(m.seen[name], credential) {
		m.seen[name] = append(m.seen[name], credential)
	}
	if index := slices.Index(m.seen[name], credential); index > 0 {
		return fmt.Sprintf("%s#%d", Masked, index+1)
	}
	return Masked
}

// Text masks the credentials within a text.
func (m *Masker) Text(text string) (string, []events.MaskedValue) {
	return m.replace(text, findCredentials(text, maxMaskedValues-m.values))
}

// replace masks the spans, and Countersign's own secrets. For those there is no limit
// and no policy: they can hide nothing, and must be kept nowhere.
func (m *Masker) replace(text string, spans []span) (string, []events.MaskedValue) {
	spans = slices.DeleteFunc(spans, func(s span) bool { return !m.admit(text[s.start:s.end]) })
	if HoldsOwnSecret(text) {
		for _, own := range ownSecrets().FindAllStringIndex(text, -1) {
			spans = append(spans, span{start: own[0], end: own[1]})
		}
		slices.SortStableFunc(spans, func(a, b span) int { return a.start - b.start })
	}
	if len(spans) == 0 {
		return text, nil
	}
	var shown strings.Builder
	var masked []events.MaskedValue
	copied := 0
	for _, found := range spans {
		if found.start < copied {
			continue
		}
		shown.WriteString(text[copied:found.start])
		masked = append(masked, events.MaskedValue{Offset: shown.Len(), Bytes: found.end - found.start})
		shown.WriteString(m.placeholder(found.name, text[found.start:found.end]))
		copied = found.end
	}
	shown.WriteString(text[copied:])
	return shown.String(), masked
}

// Value masks a string that stands under a name, or after a flag in a list.
func (m *Masker) Value(name, previous, value string) (string, []events.MaskedValue) {
	kind := secrecyOf(name)
	prefix := ""
	if kind != notSecret {
		prefix = scheme().FindString(value)
	}
	if prefix != "" {
		kind = secret
	}
	if isCredential(value[len(prefix):], kind) || isFlagCredential(previous, value) {
		return m.replace(value, []span{{start: len(prefix), end: len(value)}})
	}
	return m.Text(value)
}

// Arguments gives a call's arguments as an approver sees them, and what was masked.
func (m *Masker) Arguments(object Object) ([]byte, []events.MaskedValue, error) {
	m.changed = map[jsontext.Pointer]bool{}
	walk := &maskingWalk{Masker: m, input: object.JSON}
	masked, err := rewrite(object.JSON, walk.visit)
	return masked, walk.masked, err
}

// Paths masks the paths of a file as the argument that names it was masked, and says whether it did.
func (m *Masker) Paths(file events.File) (path, leadsTo string, masked bool) {
	pointer := jsontext.Pointer(file.Pointer)
	whole, masked := m.changed[pointer]
	for ; pointer != "" && !whole; pointer = pointer.Parent() {
		whole = m.changed[pointer]
	}
	if !whole && !masked {
		return file.Path, file.LeadsTo, false
	}
	path, found := new(Masker).Text(file.Path)
	leadsTo, _ = new(Masker).Text(file.LeadsTo)
	if whole || len(found) == 0 {
		path = Masked
	}
	if whole && leadsTo != "" {
		leadsTo = Masked
	}
	return path, leadsTo, true
}

type maskingWalk struct {
	*Masker
	input        []byte
	masked       []events.MaskedValue
	pointerBytes int
	// open has the object or list that is being read at each depth.
	open [MaxDepth + 2]container
}

type container struct {
	// start is an offset at or before its opening bracket, with only separators between.
	start int64
	shown bool
	// key is what it stands under, and previous its last string, if it is a list.
	key, previous string
	list          bool
}

func (w *maskingWalk) visit(r *rewriter, key string) (bool, error) {
	depth, kind := r.dec.StackDepth(), r.dec.PeekKind()
	parent := &w.open[depth]
	name := key
	if kind == '"' && pairValues[strings.ToLower(key)] {
		name = w.pairName(parent, key)
	}
	if Names(w.Hide, key) || Names(w.Hide, name) {
		return true, w.hide(r)
	}
	shown := parent.shown || Names(w.Show, key) || Names(w.Show, name)
	previous := parent.previous
	parent.previous = ""
	if kind != '"' {
		w.open[depth+1] = container{start: r.dec.InputOffset(), shown: shown, key: key, list: kind == '['}
		return false, nil
	}
	token, err := r.dec.ReadToken()
	if err != nil {
		return true, err
	}
	value := token.String()
	if parent.list {
		parent.previous = value
		if multiValued[strings.ToLower(w.open[depth-1].key)] {
			name = parent.key
		}
	}
	var masked []events.MaskedValue
	if shown {
		value, masked = w.replace(value, nil)
	} else {
		value, masked = w.Value(name, previous, value)
	}
	return true, errors.Join(w.note(r, value == Masked, masked...), r.enc.WriteToken(jsontext.String(value)))
}

func (w *maskingWalk) hide(r *rewriter) error {
	value, err := r.dec.ReadValue()
	if err != nil {
		return err
	}
	length := len(value)
	if value.Kind() == '"' {
		length = len(rawjson.Text(value))
	}
	return errors.Join(w.note(r, true, events.MaskedValue{Bytes: length}), r.enc.WriteToken(jsontext.String(Masked)))
}

// note lists what was masked in the value just read.
func (w *maskingWalk) note(r *rewriter, whole bool, masked ...events.MaskedValue) error {
	for _, value := range masked {
		value.Pointer = string(r.dec.StackPointer())
		w.pointerBytes += len(value.Pointer)
		if w.pointerBytes > maxPointerBytes {
			return errors.New("they have more masked values than an approver can be told of")
		}
		w.masked = append(w.masked, value)
		w.changed[jsontext.Pointer(value.Pointer)] = whole
	}
	return nil
}

var (
	// multiValued are the parts of an HTTP request in which each name has a list of values, nearly always of one.
	multiValued = set("query form headers")
	pairNames   = set("name key header parameterkey")
	pairValues  = set("value parametervalue")
)

// pairName gives what {"name": "DB_PASSWORD", "value": "…"} calls its value, whichever comes first.
func (w *maskingWalk) pairName(pair *container, key string) string {
	object := w.input[pair.start:min(len(w.input), int(pair.start)+maxPairBytes)]
	object = object[max(0, slices.Index(object, '{')):]
	// The object may be cut off here, which only ends the search.
	_, _ = rawjson.Members(object, func(member []byte, value jsontext.Value) error {
		if value.Kind() == '"' && pairNames[strings.ToLower(string(member))] {
			key = rawjson.Text(value)
		}
		return nil
	})
	return key
}
