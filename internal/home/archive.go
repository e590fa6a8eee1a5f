package home

import (
	"errors"
	"io/fs"
)

type archiveFile struct {
	Version       int     `json:"version"`
	RetentionDays *uint16 `json:"retention_days"`
}

// KeepArchiveRetention notes for how many days the operator wants arguments kept.
func (h *Home) KeepArchiveRetention(days uint16) error {
	return writeJSON(h.path("archive.json"), archiveFile{fileVersion, &days})
}

// ArchiveRetention gives the days that were last noted, or the default if none ever were.
func (h *Home) ArchiveRetention(byDefault uint16) (days uint16, err error) {
	kept, err := readVersioned[archiveFile](h.path("archive.json"))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return byDefault, nil
	case err != nil:
		return 0, err
	case kept.RetentionDays == nil:
		// Zero would delete everything.
		return 0, errors.New(h.path("archive.json") + " has no retention_days")
	}
	return *kept.RetentionDays, nil
}
