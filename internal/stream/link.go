package stream

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/singleflight"
)

// reconnectWait is short because a call at level 3 waits for the next try.
const reconnectWait = 200 * time.Millisecond

// A Link connects when it is first needed, since a home may not name a broker yet. From then on nats.go reconnects.
type Link struct {
	locate     func() (Broker, error)
	connecting singleflight.Group
	current    atomic.Pointer[Session]
	closed     atomic.Bool
}

// NewLink makes a link that has not yet connected.
func NewLink(locate func() (Broker, error)) *Link { return &Link{locate: locate} }

// A Session is the connection from one interruption to the next. Subscriptions outlast it. Leases and watchers may
// not, since the broker may have restarted, so their owners wait for its end and ask the [Link] for another.
type Session struct {
	Conn      *nats.Conn
	JetStream jetstream.JetStream
	broker    Broker
	// tries has the result of the latest try to reconnect.
	tries   chan error
	life    context.Context
	handles sync.Map
}

// Ended is closed when the connection is interrupted.
func (s *Session) Ended() <-chan struct{} { return s.life.Done() }

// Session gives the live session. If there is none, it waits for one try to connect.
func (l *Link) Session(ctx context.Context) (*Session, error) {
	if session := l.current.Load(); session != nil && session.life.Err() == nil {
		return session, nil
	}
	select {
	case result := <-l.connecting.DoChan("", func() (any, error) { return nil, l.connect() }):
		if result.Err != nil {
			return nil, result.Err
		}
		return l.current.Load(), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (l *Link) connect() error {
	broker, err := l.locate()
	if err != nil {
		return err
	}
	if last := l.current.Load(); last != nil {
		if last.broker == broker && !last.Conn.IsClosed() {
			return connectError(l.awaitReconnect(last.tries))
		}
		// The broker has moved or has other credentials, or nats.go has given up on those that it had.
		last.Conn.Close()
	}
	return connectError(l.dial(broker))
}

// ErrRefused means that the broker runs, and will not have this node.
var ErrRefused = errors.New("this node was removed from the roster, or its credentials are wrong")

func connectError(err error) error {
	switch _, unknownAuthority := errors.AsType[x509.UnknownAuthorityError](err); {
	case errors.Is(err, nats.ErrAuthorization):
		return fmt.Errorf("connect to NATS: %w: %w", err, ErrRefused)
	case unknownAuthority:
		return fmt.Errorf("connect to NATS: %w; if a team's server has lost its nats.json, this node needs a new file from it", err)
	case err != nil:
		return fmt.Errorf("connect to NATS: %w", err)
	}
	return nil
}

func (l *Link) awaitReconnect(tries chan error) error {
	// A result that is there already is of a try before the caller asked.
	select {
	case <-tries:
	default:
	}
	if l.current.Load().life.Err() == nil {
		return nil
	}
	select {
	case err := <-tries:
		return err
	case <-time.After(Patience):
		return nats.ErrTimeout
	}
}

func (l *Link) dial(broker Broker) error {
	if l.closed.Load() {
		return nats.ErrConnectionClosed
	}
	tries := make(chan error, 1)
	tell := func(_ *nats.Conn, err error) {
		select {
		case tries <- err:
		default:
		}
	}
	// nats.go calls the handlers in order and one at a time, so they can share these.
	var js jetstream.JetStream
	life, end := context.WithCancel(context.Background())
	begin := func(conn *nats.Conn) {
		l.current.Store(&Session{Conn: conn, JetStream: js, broker: broker, tries: tries, life: life})
		if l.closed.Load() {
			conn.Close()
		}
		tell(conn, nil)
	}
	_, err := broker.Connect(nats.MaxReconnects(-1), nats.ReconnectWait(reconnectWait), nats.ReconnectErrHandler(tell),
		nats.ConnectHandler(func(conn *nats.Conn) {
			// Only an invalid option makes this fail.
			js, _ = jetstream.New(conn, jetstream.WithPublishAsyncTimeout(Patience))
			begin(conn)
		}),
		nats.DisconnectErrHandler(func(*nats.Conn, error) { end() }),
		nats.ReconnectHandler(func(conn *nats.Conn) {
			life, end = context.WithCancel(context.Background()) //nolint:gosec // the disconnect handler ends it
			begin(conn)
		}),
		nats.ClosedHandler(func(conn *nats.Conn) { tell(conn, nats.ErrConnectionClosed) }))
	if err != nil {
		end()
		return err
	}
	return <-tries
}

// Close ends the connection for good.
func (l *Link) Close() {
	l.closed.Store(true)
	if session := l.current.Load(); session != nil {
		session.Conn.Close()
	}
}

// Bucket opens a key-value bucket.
func (l *Link) Bucket(ctx context.Context, name string) (jetstream.KeyValue, error) {
	return handle(ctx, l, name, jetstream.JetStream.KeyValue)
}

// Stream opens a stream.
func (l *Link) Stream(ctx context.Context, name string) (jetstream.Stream, error) {
	return handle(ctx, l, name, jetstream.JetStream.Stream)
}

// handle opens a stream or bucket once for each session, which spares a round trip on every use.
func handle[T any](
	ctx context.Context, l *Link, name string, open func(jetstream.JetStream, context.Context, string) (T, error),
) (T, error) {
	var opened T
	session, err := l.Session(ctx)
	if err != nil {
		return opened, err
	}
	cached, _ := session.handles.Load(name)
	if known, ok := cached.(T); ok {
		return known, nil
	}
	opened, err = open(session.JetStream, ctx, name)
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound), errors.Is(err, jetstream.ErrBucketNotFound):
		return opened, fmt.Errorf("the broker has no %s yet; audit-ingest creates it", name)
	case err != nil:
		return opened, fmt.Errorf("open %s: %w", name, err)
	}
	session.handles.Store(name, opened)
	return opened, nil
}
