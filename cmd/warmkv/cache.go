package main

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/warmkv/warmkv/internal/records"
	"github.com/warmkv/warmkv/internal/workdir"
	"github.com/warmkv/warmkv/kvstore"
	"github.com/warmkv/warmkv/kvstore/disk"
	"github.com/warmkv/warmkv/kvstore/format1"
)

// cacheFlags select entries of the disk tier.
type cacheFlags struct {
	directory, model string
	olderThan        time.Duration
	json             bool
}

func init() { root.AddCommand(newCacheCommand()) }

func newCacheCommand() *cobra.Command {
	var f cacheFlags
	command := &cobra.Command{
		Use: "cache", Short: "Show or remove cached prompts", Args: cobra.NoArgs,
		// Without RunE, cobra would answer a mistyped subcommand with help and success.
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	flags := command.PersistentFlags()
	flags.StringVar(&f.directory, "cache-dir", defaultCacheDir(), "the server's --cache-dir")
	flags.StringVar(&f.model, "model", "", "only this model's entries, by the name that ls shows")
	flags.DurationVar(&f.olderThan, "older-than", 0, "only entries unused for this long, such as 12h")
	list := &cobra.Command{
		Use: "ls", Short: "List the prefixes on disk, most recently used first", Args: cobra.NoArgs, RunE: f.wrap(f.list),
	}
	list.Flags().BoolVar(&f.json, "json", false, "print JSON")
	command.AddCommand(list, &cobra.Command{
		Use: "clear", Short: "Erase cached prompts, on disk and in running servers", Args: cobra.NoArgs, RunE: f.wrap(f.clear),
	})
	return command
}

// A cacheRow is one file of the disk tier, or the sum of those that share a first block.
type cacheRow struct {
	Name        string    `json:"name"` // the same for all with one first block, and so one tenant
	Model       string    `json:"model"`
	Fingerprint string    `json:"fingerprint"`
	Tokens      int       `json:"tokens"`
	Bytes       int64     `json:"bytes"`
	Files       int       `json:"files"`
	ExtendOnly  bool      `json:"extend_only"`
	Used        time.Time `json:"used"`
	Expires     time.Time `json:"expires,omitzero"` // zero is never

	remove func() error
}

func (f *cacheFlags) wrap(run func(io.Writer, disk.Directory, disk.Filter) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, _ []string) error {
		if f.olderThan < 0 {
			return errors.New("--older-than must not be negative")
		}
		filter := disk.Filter{Model: f.model}
		if f.olderThan > 0 {
			filter.UsedBefore = time.Now().Add(-f.olderThan)
		}
		if _, err := os.Stat(f.directory); errors.Is(err, fs.ErrNotExist) && f.directory != defaultCacheDir() {
			return fmt.Errorf("there is no cache in %s", f.directory)
		}
		directory := diskDir(f.directory)
		if err := directory.Initialize(); err != nil {
			return err
		}
		return run(command.OutOrStdout(), directory, filter)
	}
}

// listFiles also erases what has expired, which nothing else does while no server runs.
func listFiles(directory disk.Directory) (rows []cacheRow, err error) {
	listings, listErr := kvstore.ListDirectory(directory, time.Now())
	for _, l := range listings {
		row := cacheRow{
			Name: l.Family, Model: l.Model, Fingerprint: l.Fingerprint, Tokens: l.End - l.Start, Bytes: l.Bytes, Files: 1,
			ExtendOnly: l.Checkpoint, Used: l.Used, remove: func() error { return directory.Delete(l.Name) },
		}
		if !l.NeverExpires() {
			row.Expires = l.Expires
		}
		rows = append(rows, row)
	}
	snapshots, err := format1.List(directory, time.Now(), 0)
	for _, s := range snapshots {
		rows = append(rows, cacheRow{
			s.Family, s.Model, s.Fingerprint, s.Tokens, s.Bytes, 1, s.ExtendOnly, s.Used, s.Expires,
			func() error { return format1.Remove(directory, s) },
		})
	}
	return rows, errors.Join(listErr, err)
}

// groupByFirstBlock sums the files that filter selects, and orders the sums by last use.
func groupByFirstBlock(files []cacheRow, filter disk.Filter) []cacheRow {
	slices.SortFunc(files, func(a, b cacheRow) int { return b.Used.Compare(a.Used) })
	rows, indexes := []cacheRow{}, map[string]int{}
	for _, file := range files {
		if !filter.Covers(file.Model, file.Used) {
			continue
		}
		i, found := indexes[file.Name]
		if !found {
			indexes[file.Name], rows = len(rows), append(rows, file)
			continue
		}
		row := &rows[i]
		row.Tokens, row.Bytes, row.Files = row.Tokens+file.Tokens, row.Bytes+file.Bytes, row.Files+1
		row.ExtendOnly = row.ExtendOnly || file.ExtendOnly
	}
	return rows
}

func summarize(rows []cacheRow) string {
	var bytes int64
	for _, row := range rows {
		bytes += row.Bytes
	}
	return english.Plural(len(rows), "prefix", "prefixes") + ", " + humanize.IBytes(uint64(bytes))
}

func (f *cacheFlags) list(w io.Writer, directory disk.Directory, filter disk.Filter) error {
	files, err := listFiles(directory)
	if err != nil {
		return err
	}
	rows := groupByFirstBlock(files, filter)
	if f.json {
		err := json.MarshalWrite(w, rows, jsontext.WithIndent("  "))
		_, printErr := fmt.Fprintln(w)
		return errors.Join(err, printErr)
	}
	t := table.NewWriter()
	t.SetStyle(table.StyleLight)
	t.AppendHeader(table.Row{"Model", "Prefix", "Tokens", "Size", "Files", "Used", "Expires"})
	for _, row := range rows {
		expires := "never"
		if !row.Expires.IsZero() {
			expires = humanize.Time(row.Expires)
		}
		t.AppendRow(table.Row{
			row.Model, row.Name[:min(12, len(row.Name))], row.Tokens, humanize.IBytes(uint64(row.Bytes)), row.Files,
			humanize.Time(row.Used), expires,
		})
	}
	if len(rows) > 0 {
		fmt.Fprintln(w, t.Render())
	}
	_, err = fmt.Fprintf(w, "%s, in %s.\n", summarize(rows), f.directory)
	return err
}

func (f *cacheFlags) clear(w io.Writer, directory disk.Directory, filter disk.Filter) error {
	// The announcement goes first, so that servers write no more of the same. On a full volume it waits for the room.
	now := time.Now()
	announceErr := directory.AnnounceClearing(filter, now)
	files, err := listFiles(directory)
	models := map[string]bool{}
	for _, file := range files {
		models[file.Model] = true
		if filter.Covers(file.Model, file.Used) {
			err = errors.Join(err, file.remove())
		}
	}
	clearing := disk.Clearing{Filter: filter, At: now}
	recordCount, recordErr := records.New(records.Options{Directory: directory, Now: time.Now}).Clear(clearing)
	_, leaseErr := kvstore.SweepLeases(directory, now, filter.Covers)
	err = errors.Join(err, recordErr, leaseErr)
	if announceErr != nil {
		announceErr = directory.AnnounceClearing(filter, now)
	}
	if filter == (disk.Filter{}) {
		err = errors.Join(err, disk.Remove(directory.Join(format1.AliasFile)), directory.RemoveAbandoned(now))
	}
	_, packErr := format1.List(directory, now, 0) // it removes the packs that no snapshot uses
	if err := errors.Join(err, announceErr, packErr, workdir.RemoveAbandoned(f.directory)); err != nil {
		return err
	}
	// A misspelt name must not pass for an erased model.
	if f.model != "" && recordCount == 0 && len(models) > 0 && !models[f.model] {
		return fmt.Errorf("no model on disk is named %q; there are %s", f.model, strings.Join(slices.Sorted(maps.Keys(models)), ", "))
	}
	erased := summarize(groupByFirstBlock(files, filter))
	if recordCount > 0 {
		erased += ", and " + english.Plural(recordCount, "stored response or cache", "stored responses or caches")
	}
	_, err = fmt.Fprintf(w, "Erased %s, from disk. Running servers drop the same from memory.\n", erased)
	return err
}
