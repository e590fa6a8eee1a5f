package gate

import (
	"bytes"
	"cmp"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/countersign-audit/countersign/events"
	"github.com/countersign-audit/countersign/internal/arguments"
)

// Limits on the files whose present text an approver is shown.
const (
	maxContentBytes = 4 << 20
	maxContentFiles = 20
)

// newTextKeys are what tools call the text that they write to a file.
var newTextKeys = []string{"content", "contents", "text", "file_text", "new_content", "data", "body"}

// showFiles masks the files' facts as the view's arguments are, and adds the text that the call may replace.
func (g *Gate) showFiles(mode events.Mode, files []events.File, view events.View, masker *arguments.Masker) []events.File {
	if len(files) == 0 {
		return nil
	}
	files = slices.Clone(files)
	withNewText := objectsWithNewText(view.Arguments)
	bytesLeft, filesLeft := maxContentBytes, maxContentFiles
	for i, found := range files {
		file, pointer := &files[i], jsontext.Pointer(found.Pointer)
		var hidden bool
		file.Path, file.LeadsTo, hidden = masker.Paths(found)
		replaceable := found.Kind == events.FileRegular && withNewText[pointer.Parent()] &&
			!arguments.Names(newTextKeys, pointer.LastToken())
		// In relay mode nobody would read it.
		if hidden || !replaceable || filesLeft == 0 || mode == ConfirmByRelay {
			continue
		}
		filesLeft--
		if text, ok := g.readText(cmp.Or(found.LeadsTo, found.Path), bytesLeft); ok {
			bytesLeft -= len(text)
			masker.Renew()
			text, file.Masked = masker.Text(text)
			file.Content = &text
		}
	}
	return files
}

// objectsWithNewText finds the objects that have text to write which the approver may see.
func objectsWithNewText(masked []byte) map[jsontext.Pointer]bool {
	found := map[jsontext.Pointer]bool{}
	dec := jsontext.NewDecoder(bytes.NewBuffer(masked), jsontext.AllowDuplicateNames(true))
	isNewText, pointerBytes := false, 0
	// Long keys must not multiply into more pointers than there are arguments.
	for pointerBytes <= MaxArgumentBytes {
		token, err := dec.ReadToken()
		if err != nil {
			break
		}
		if isNewText && token.Kind() == '"' && token.String() != events.Masked {
			pointer := dec.StackPointer()
			found[pointer.Parent()] = true
			pointerBytes += len(pointer)
		}
		container, read := dec.StackIndex(dec.StackDepth())
		isNewText = container == '{' && read%2 == 1 && arguments.Names(newTextKeys, token.String())
	}
	return found
}

// readText reads a regular text file of at most limit bytes, unless it is one of the gate's own.
func (g *Gate) readText(path string, limit int) (string, bool) {
	// The path's links have been followed. If it is a link or a pipe by now, it is neither followed nor waited for.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", false
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() > int64(limit) || g.inHome(path) {
		return "", false
	}
	content, err := io.ReadAll(io.LimitReader(file, info.Size()+1))
	// A file of the kernel's, such as a process's environment, has not the size that it states.
	if err != nil || int64(len(content)) != info.Size() {
		return "", false
	}
	text := string(content)
	return text, utf8.ValidString(text) && !strings.Contains(text, "\x00") && !isKeyFile(text)
}

// inHome compares folders, not their names, of which a folder can have many. In doubt it says yes.
func (g *Gate) inHome(path string) bool {
	home, err := os.Stat(g.node.Home.Dir)
	if err != nil {
		return true
	}
	for folder := filepath.Dir(path); ; folder = filepath.Dir(folder) {
		info, err := os.Lstat(folder)
		if err != nil || !info.IsDir() || os.SameFile(info, home) {
			return true
		}
		if folder == filepath.Dir(folder) {
			return false
		}
	}
}

// isKeyFile knows a private key and a node file by their content, since they can be kept anywhere.
func isKeyFile(text string) bool {
	isPEM := strings.HasPrefix(text, "-----BEGIN ") && strings.Contains(text, "PRIVATE KEY-----")
	return isPEM || (strings.HasPrefix(text, "{") && strings.Contains(text, `"gate_seed"`))
}
