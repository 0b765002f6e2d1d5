package main

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
	"github.com/spf13/cobra"

	"github.com/warmkv/warmkv/internal/billing"
)

func init() {
	var (
		s             billing.Scenario
		interval, ttl time.Duration
		pricesFile    string
		asJSON        bool
	)
	cmd := &cobra.Command{
		Use:   "cost",
		Short: "Price a run of requests that share a prefix, at each hosted API",
		Long: `Price a run of requests that share a prefix, with and without each provider's cache.

Unless told otherwise it assumes no question, no output, no expiry, a cache marker right
after the prefix, and today's off-peak prices. Token counts may be written as 100K or 128Ki.`,
		Example: `  warmkv cost --price claude-opus-5-5 --prefix 100000 --requests 10
  warmkv cost --prefix 20K --question 1K --output 500 --requests 500 --interval 10m`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			prices, err := readPrices(pricesFile)
			if err != nil {
				return err
			}
			s.Interval, s.TTL = interval.Seconds(), ttl.Seconds()
			quotes, err := billing.Cost(prices, s, time.Now())
			if err != nil {
				return err
			}
			if asJSON {
				return printQuotesJSON(cmd.OutOrStdout(), quotes)
			}
			_, err = io.WriteString(cmd.OutOrStdout(), quotesText(s, quotes, prices.Checked))
			return err
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&s.Price, "price", "", "the model to price (default: all of them)")
	f.Var((*tokenCount)(&s.Prefix), "prefix", "tokens that every request starts with")
	f.Var((*tokenCount)(&s.Question), "question", "tokens after the prefix, different in each request")
	f.Var((*tokenCount)(&s.Output), "output", "tokens of each answer")
	f.Int64Var(&s.Requests, "requests", 10, "number of requests")
	f.DurationVar(&interval, "interval", 0, "time from the start of one request to the start of the next")
	f.DurationVar(&ttl, "ttl", 0, "lifetime to ask for; each provider's nearest is used (default: its shortest)")
	f.BoolVar(&s.NoMarker, "no-marker", false, "send no cache marker, as most clients do")
	f.BoolVar(&s.Explicit, "explicit", false, "rent an explicit cache for the run, where one is sold (Gemini)")
	f.TimeVar(
		&s.At,
		"at",
		time.Time{},
		[]string{time.DateOnly, "2006-01-02T15:04", time.RFC3339},
		"price at this UTC date or time, such as 2026-12-30 or 2027-01-04T07:00",
	)
	f.StringVar(&pricesFile, "prices", "", "price file that adds or overrides models")
	f.BoolVar(&asJSON, "json", false, "print JSON")
	cobra.CheckErr(cmd.MarkFlagRequired("prefix"))
	root.AddCommand(cmd)
}

// readPrices loads the built-in prices and the file of --prices, if there is one.
func readPrices(path string) (*billing.Prices, error) {
	if path == "" {
		return billing.Load(nil)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	extra, err := io.ReadAll(io.LimitReader(file, billing.MaxFileBytes+1))
	if err != nil {
		return nil, err
	}
	prices, err := billing.Load(extra)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return prices, nil
}

// A tokenCount is a flag that takes 100000, 100K or 128Ki.
type tokenCount int64

func (n *tokenCount) Type() string   { return "tokens" }
func (n *tokenCount) String() string { return strconv.FormatInt(int64(*n), 10) }

func (n *tokenCount) Set(value string) error {
	count, ok := parseQuantity(value)
	// 100.000 is a hundred thousand to some, and 8GB is not tokens.
	ambiguous := strings.Contains(value, ".") && !strings.ContainsAny(value, "kKmMgG") ||
		strings.ContainsAny(value, "bB")
	if !ok || ambiguous {
		return fmt.Errorf("%q is not a number of tokens, such as 100000, 100K or 4Mi", value)
	}
	*n = tokenCount(count)
	return nil
}

func printIndented(w io.Writer, v any) error {
	return json.MarshalEncode(jsontext.NewEncoder(w, jsontext.WithIndent("  ")), v)
}

// printQuotesJSON puts the first quote at the top level, and several under "models" too.
func printQuotesJSON(w io.Writer, quotes []billing.Quote) error {
	type all struct {
		billing.Quote
		Models []billing.Quote `json:"models,omitempty"`
	}
	if len(quotes) == 1 {
		return printIndented(w, quotes[0])
	}
	return printIndented(w, all{quotes[0], quotes})
}

func quotesText(s billing.Scenario, quotes []billing.Quote, checked string) string {
	var out strings.Builder
	fmt.Fprintf(
		&out,
		"%s %s on a prefix of %s tokens",
		humanize.Comma(s.Requests),
		english.PluralWord(int(s.Requests), "request", ""),
		humanize.Comma(s.Prefix),
	)
	if len(quotes) == 1 {
		fmt.Fprintf(
			&out,
			": %s without the cache, %s with it",
			billing.USD(quotes[0].Uncached),
			billing.USD(quotes[0].Billed),
		)
	}
	t := table.NewWriter()
	t.SetStyle(table.StyleLight)
	t.Style().Format.Header = text.FormatDefault
	billedLabel := "Well-marked"
	if s.NoMarker {
		billedLabel = "Unmarked"
	}
	t.AppendHeader(
		table.Row{"Model", "Uncached", billedLabel, "Saved", "TTL", "Pays from", "Best TTL", "At best", "Notes"},
	)
	var columns []table.ColumnConfig
	for n := 2; n <= 8; n++ {
		columns = append(columns, table.ColumnConfig{Number: n, Align: text.AlignRight})
	}
	t.SetColumnConfigs(columns)
	t.SuppressEmptyColumns()
	var notes []string
	for _, q := range quotes {
		var numbers []string
		for _, note := range q.Notes {
			if !slices.Contains(notes, note) {
				notes = append(notes, note)
			}
			numbers = append(numbers, strconv.Itoa(slices.Index(notes, note)+1))
		}
		paysFrom := "never"
		if q.BreakEven > 0 {
			paysFrom = "request " + humanize.Comma(q.BreakEven)
		}
		t.AppendRow(table.Row{
			q.Price, billing.USD(q.Uncached), billing.USD(q.Billed), fmt.Sprintf("%.1f%%", q.SavedPercent),
			q.TTL, paysFrom, q.BestTTL, billing.USD(q.Best), strings.Join(numbers, ", "),
		})
	}
	fmt.Fprintf(&out, ".\n%s\n", t.Render())
	for i, note := range notes {
		fmt.Fprintf(&out, "%d. %s\n", i+1, note)
	}
	fmt.Fprintf(&out, "Built-in prices were checked on %s. "+
		"Each provider counts tokens its own way, so these are estimates.\n", checked)
	return out.String()
}
