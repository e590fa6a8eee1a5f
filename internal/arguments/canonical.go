package arguments

import (
	"bytes"
	"errors"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// CanonicalForm names what [Object.Canonical] writes. It is RFC 8785 in all but
// numbers, which that rounds to 64-bit floats. Here a number is its significant
// digits and a power of ten: 1, 1.0 and 10e-1 are 1e0, and any zero is 0.
const CanonicalForm = "countersign-json-1"

// Canonical gives the same bytes for arguments with the same meaning, and different bytes otherwise.
//
// Where two keys of one object differ only in letter case, their order is part of the meaning:
// a server that ignores case takes the last. Such arguments keep the order of all their keys.
func (o Object) Canonical() ([]byte, error) {
	var twins twinFinder
	canonical, err := rewrite(o.JSON, func(r *rewriter, key string) (bool, error) {
		twins.see(r.dec.StackDepth(), key)
		if r.dec.PeekKind() != '0' {
			return false, nil
		}
		number, err := r.dec.ReadValue()
		if err == nil {
			number, err = appendExact(r.enc.AvailableBuffer(), number)
		}
		if err != nil {
			return true, err
		}
		return true, r.enc.WriteValue(number)
	})
	if err != nil || twins.found {
		return canonical, err
	}
	sorted := jsontext.Value(canonical)
	err = sorted.Format(jsontext.ReorderRawObjects(true), jsontext.AllowDuplicateNames(true))
	return sorted, err
}

// A twinFinder looks for two keys of one object that differ only in letter case.
type twinFinder struct {
	// open holds the folded keys of the object that is being read at each depth.
	open  [MaxDepth + 2]map[string]bool
	found bool
}

// see is told of each value before it is read.
func (f *twinFinder) see(depth int, key string) {
	f.open[depth+1] = nil
	if key == "" || f.found {
		return
	}
	if f.open[depth] == nil {
		f.open[depth] = map[string]bool{}
	}
	folded := fold(key)
	f.found, f.open[depth][folded] = f.open[depth][folded], true
}

func appendExact(dst, number []byte) ([]byte, error) {
	var exponent int64
	if i := bytes.IndexAny(number, "eE"); i >= 0 {
		var err error
		if exponent, err = strconv.ParseInt(string(number[i+1:]), 10, 32); err != nil {
			return nil, errors.New("a number's exponent is out of range")
		}
		number = number[:i]
	}
	unsigned, negative := bytes.CutPrefix(number, []byte("-"))
	whole, fraction, _ := bytes.Cut(unsigned, []byte("."))
	var scratch [32]byte
	digits := bytes.TrimLeft(append(append(scratch[:0], whole...), fraction...), "0")
	significant := bytes.TrimRight(digits, "0")
	if len(significant) == 0 {
		return append(dst, '0'), nil
	}
	if negative {
		dst = append(dst, '-')
	}
	dst = append(append(dst, significant...), 'e')
	return strconv.AppendInt(dst, exponent+int64(len(digits)-len(significant)-len(fraction)), 10), nil
}
