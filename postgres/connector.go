package postgres

import (
	"context"
	"crypto/tls"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/txguard/txguard/internal/dialect"
)

// pgxDriver makes pgx's connectors. primary, if not nil, is what configDSN stands for.
func pgxDriver(primary *pgx.ConnConfig, opts []stdlib.OptionOpenDB) dialect.Driver {
	return func(dsn string) (driver.Connector, error) {
		switch {
		case primary != nil && dsn == configDSN:
			return &connector{config: primary, opts: opts}, nil
		case strings.HasPrefix(dsn, registeredPrefix):
			return dialect.OpenConnector(stdlib.GetDefaultDriver(), dsn)
		}
		return parseConnector(dsn, opts)
	}
}

// connector dials with pgx, and puts a pipe into each connection.
type connector struct {
	config *pgx.ConnConfig
	opts   []stdlib.OptionOpenDB
	// dsn, if not nil, is parsed again for each connection, as pgx's own driver does, so that
	// changes to certificate and password files are seen.
	dsn *string
}

func parseConnector(dsn string, opts []stdlib.OptionOpenDB) (dialect.Native, error) {
	config, err := parseConfig(dsn)
	if err != nil {
		return nil, err
	}
	return &connector{config: config, opts: opts, dsn: &dsn}, nil
}

func parseConfig(dsn string) (*pgx.ConnConfig, error) {
	config, err := pgx.ParseConfig(dsn)
	if parseErr, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		parseErr.ConnString = "DSN" // pgx hides only the passwords that it can recognise
	}
	if err == nil && strings.Contains(config.Host, "@") && !strings.HasPrefix(config.Host, "/") {
		return nil, errors.New(`txguard: the DSN's host holds "@"; write one in a password as %40`)
	}
	return config, err
}

func (c *connector) Driver() driver.Driver { return stdlib.GetDefaultDriver() }
func (c *connector) Address() string       { return addressOf(&c.config.Config) }

func (c *connector) Connect(ctx context.Context) (driver.Conn, error) {
	link, err := c.Dial(ctx)
	if err != nil {
		return nil, err
	}
	return link.Conn(), nil
}

func (c *connector) Dial(ctx context.Context) (dialect.Link, error) {
	config := c.config.Copy()
	if c.dsn != nil {
		var err error
		if config, err = parseConfig(*c.dsn); err != nil {
			return nil, err
		}
	}
	var p *pipe
	var piped *pgproto3.Frontend
	build := config.BuildFrontend
	config.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		p = &pipe{r: r, w: socketOf(w)}
		piped = build(p, p)
		return piped
	}
	conn, err := stdlib.GetConnector(*config, c.opts...).Connect(ctx)
	if err != nil {
		return nil, err
	}
	if conn.(*stdlib.Conn).Conn().PgConn().Frontend() != piped {
		p = nil // the app's BeforeConnect chose another
	}
	return newLink(conn, p)
}

func (c *connector) At(address string) (dialect.Native, error) {
	if c.dsn != nil {
		dsn, err := postgres{}.Relocate(*c.dsn, address)
		if err != nil {
			return nil, err
		}
		return parseConnector(dsn, c.opts)
	}
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil, err
	}
	config := c.config.Copy() // with its TLS settings
	rename := func(t *tls.Config) {
		if _, notIP := netip.ParseAddr(config.Host); t != nil && (t.ServerName == config.Host || t.ServerName == "" && notIP == nil) {
			t.ServerName = host
		}
	}
	rename(config.TLSConfig)
	// Keep the other ways to reach the same server, such as without TLS under sslmode=prefer.
	fallbacks := config.Fallbacks
	config.Fallbacks = nil
	for _, f := range fallbacks {
		if f.Host == config.Host && f.Port == config.Port {
			rename(f.TLSConfig)
			config.Fallbacks = append(config.Fallbacks, &pgconn.FallbackConfig{Host: host, Port: uint16(port), TLSConfig: f.TLSConfig})
		}
	}
	config.Host, config.Port, config.ValidateConnect = host, uint16(port), nil
	return &connector{config: config, opts: c.opts}, nil
}
