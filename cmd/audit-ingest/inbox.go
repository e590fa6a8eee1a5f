package main

import (
	"context"
	"strings"

	"github.com/countersign-audit/countersign/cmd/audit-ingest/internal/pipeline"
	"github.com/countersign-audit/countersign/cmd/internal/inboxserver"
	"github.com/countersign-audit/countersign/gate/inbox"
	"github.com/countersign-audit/countersign/projections"
)

// inboxService serves the approvers' inbox, with ClickHouse as its history, and sends their notices.
func inboxService(config inboxserver.Config) pipeline.Service {
	return func(ctx context.Context, p *pipeline.Pipeline) (func(), error) {
		// Passkeys and node files are bound to the address that it had. One from this home's node file is another inbox's.
		isOwn := p.Endpoints.Team.URL != "" || p.Endpoints.Inbox != p.Home.Identity.Endpoints.Inbox
		if isOwn && config.PublicURL == "" && strings.HasPrefix(p.Endpoints.Inbox, "https:") {
			config.PublicURL = p.Endpoints.Inbox
		}
		server, err := inboxserver.Listen(p.Home, config)
		if err != nil {
			return nil, err
		}
		p.Endpoints.Inbox = server.URL
		return pipeline.Background(ctx, func(ctx context.Context) {
			defer server.Close()
			err := server.Run(ctx, inbox.Config{Node: p.Node, Archive: p.Store.History, Views: archivedViews(p), Log: p.Log})
			if err != nil {
				p.Log.Error("the inbox has stopped", "cause", err)
			}
		}), nil
	}
}

func archivedViews(p *pipeline.Pipeline) inbox.Views {
	return func(ctx context.Context, ids []string, visit func(inbox.ArchivedView)) error {
		return p.Archiver.Views(ctx, ids, func(view projections.ArchivedView) error {
			visit(inbox.ArchivedView{ID: view.ID, Salted: view.Salted, Erased: view.Erased})
			return nil
		})
	}
}
