package httpgate

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/countersign-audit/countersign/gate"
	"github.com/countersign-audit/countersign/internal/arguments"
)

// A Request is the arguments of a route that can be level 3: what the approver sees, and what the token is
// bound to. Its handler is given no other header than these, the caller's credentials, and those that
// choose only the response's form.
//
// A [gate.Tool]'s LevelFor, and a rule as its args, gets one object with the fields of the body, the query and the path's wildcards,
// and beside them those members of the Request whose names they don't have.
type Request struct {
	Method  string            `json:"method"`
	Path    string            `json:"path"`
	Query   url.Values        `json:"query,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	// The body is in one of these. JSON and forms are taken apart, so that secrets in them are masked.
	JSON   jsontext.Value `json:"json,omitzero"`
	Form   url.Values     `json:"form,omitempty"`
	Text   string         `json:"text,omitempty"`
	Binary []byte         `json:"base64,omitempty"`
}

var (
	boundHeaders = []string{
		"Content-Type", "Content-Encoding", "Content-Range", "Idempotency-Key", "If-Match", "If-None-Match", "If-Unmodified-Since",
	}
	passedHeaders = []string{"Authorization", "Cookie", "Accept", "Accept-Encoding", "Accept-Language", "User-Agent", "Traceparent", "Tracestate"}
)

// describe fills in a call's arguments, token and reason from a request, and cuts r down to what they cover.
func (p *protected) describe(w http.ResponseWriter, r *http.Request, call *gate.Call) error {
	body, err := ReadBody(w, r)
	if err != nil {
		return err
	}
	if len(body) == 0 {
		// Earlier middleware may have used the body up by parsing it as a form.
		body = []byte(r.PostForm.Encode())
	}
	r.Form, r.PostForm, r.MultipartForm = nil, nil, nil
	request := Request{Method: r.Method, Path: r.URL.EscapedPath(), Headers: p.bindHeaders(r)}
	if request.Query, err = url.ParseQuery(r.URL.RawQuery); err != nil {
		return fmt.Errorf("%w: query: %w", gate.ErrInvalidCall, err)
	}
	body, object, err := request.setBody(r.Header.Get("Content-Type"), body)
	if err != nil {
		return fmt.Errorf("%w: body: %w", gate.ErrInvalidCall, err)
	}
	call.Token, call.Reason = cmp.Or(object.Token, call.Token), cmp.Or(object.Reason, call.Reason)
	described, err := json.Marshal(request, json.Deterministic(true))
	if err != nil {
		return fmt.Errorf("%w: %w", gate.ErrInvalidCall, err)
	}
	pattern := call.Tool
	call.Arguments = described
	call.Readings = func() gate.Readings { return request.readings(pattern, described) }
	r.URL.RawQuery = request.Query.Encode()
	r.RequestURI, r.Trailer, r.TransferEncoding = r.URL.RequestURI(), nil, nil
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return nil
}

func (p *protected) bindHeaders(r *http.Request) map[string]string {
	bound := map[string]string{}
	maps.DeleteFunc(r.Header, func(name string, _ []string) bool {
		return !slices.Contains(p.bound, name) && !slices.Contains(passedHeaders, name)
	})
	for _, name := range p.bound {
		if name == "Host" {
			bound[name] = r.Host
		} else if values := r.Header[name]; values != nil {
			// Else two lines and one line with a comma would be approved alike, and read differently.
			bound[name] = strings.Join(values, ", ")
			r.Header.Set(name, bound[name])
		}
	}
	return bound
}

// setBody gives the body for the handler, and the JSON object that it held, if any, for its token and reason.
func (request *Request) setBody(contentType string, body []byte) (forwarded []byte, object arguments.Object, err error) {
	// A type that does not parse is shown as it came, with the body as text.
	mediaType, _, _ := mime.ParseMediaType(contentType)
	first := jsontext.Value(body).Kind()
	isContainer := first == '{' || first == '['
	isJSON := mediaType == "application/json" || strings.HasSuffix(mediaType, "+json")
	switch {
	case strings.HasPrefix(mediaType, "multipart/"):
		return nil, object, errors.New("a multipart body can't be approved: its secrets can't be masked, and its boundary changes with each repeat")
	case len(body) == 0:
	case isJSON && first == '{':
		object, err = arguments.Parse(body)
		request.JSON = object.JSON
		return object.JSON, object, errors.Join(err, object.Ambiguous)
	case isJSON && first == '[':
		request.JSON = body
	case mediaType == "application/x-www-form-urlencoded":
		if isContainer {
			// As a form, its secrets would be keys, which are never masked.
			return nil, object, errors.New("it is JSON sent as a form; send it with Content-Type: application/json")
		}
		request.Form, err = url.ParseQuery(string(body))
		return []byte(request.Form.Encode()), object, err
	case isContainer && jsontext.Value(body).IsValid(jsontext.AllowDuplicateNames(true)):
		// Many handlers read JSON whatever its type, so its secrets are masked too.
		return request.setBody("application/json", body)
	case utf8.Valid(body):
		request.Text = string(body)
	default:
		request.Binary = body
	}
	return body, object, nil
}

// ReadBody reads a body of up to [gate.MaxArgumentBytes]. [ProblemFor] knows its errors.
func ReadBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	if r.ContentLength > gate.MaxArgumentBytes {
		return nil, &http.MaxBytesError{Limit: gate.MaxArgumentBytes}
	}
	if r.Body == nil {
		return nil, nil
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, gate.MaxArgumentBytes))
	if err != nil {
		return nil, fmt.Errorf("%w: read the body: %w", gate.ErrInvalidCall, err)
	}
	return body, nil
}
