package format1

import (
	"encoding/hex"
	"encoding/json/v2"
	"fmt"
	"os"
	"slices"

	"github.com/warmkv/warmkv/kvstore"
	"github.com/warmkv/warmkv/kvstore/disk"
)

// AliasFile lists the first blocks of migrated snapshots.
const AliasFile = "migrated.json"

// Aliases find migrated state again.
//
// Format 1 stores no tenant, only hashes that cover one. A migrated prefix is therefore stored under a root that is
// derived from its old first-block hash. Only a request with that tenant and that block can compute the hash.
type Aliases struct {
	Fingerprints []string        `json:"fingerprints"`
	FirstBlocks  map[string]bool `json:"first_blocks"` // by a digest of the hash
}

func digestFirstBlock(h kvstore.Hash) string {
	digest := kvstore.Root("format 1 alias", string(h[:]))
	return hex.EncodeToString(digest[:16])
}

// LoadAliases reads the directory's aliases, and adds those of snapshots.
func LoadAliases(directory disk.Directory, snapshots []Snapshot) (*Aliases, error) {
	aliases := &Aliases{FirstBlocks: map[string]bool{}}
	data, err := os.ReadFile(directory.Join(AliasFile))
	if err == nil {
		err = json.Unmarshal(data, aliases)
	}
	if disk.IgnoreMissing(err) != nil {
		return aliases, fmt.Errorf("read %s: %w", AliasFile, err)
	}
	if len(snapshots) == 0 {
		return aliases, nil
	}
	for _, s := range snapshots {
		aliases.FirstBlocks[digestFirstBlock(s.Chain[0])] = true
		if !slices.Contains(aliases.Fingerprints, s.Fingerprint) {
			aliases.Fingerprints = append(aliases.Fingerprints, s.Fingerprint)
		}
	}
	data, err = json.Marshal(aliases)
	if err != nil {
		return aliases, err
	}
	return aliases, directory.WriteFile(AliasFile, data)
}

// DeriveRoot returns the root for state that an engine with fingerprint computes for a format-1 first block.
func DeriveRoot(fingerprint string, firstBlock kvstore.Hash) kvstore.Hash {
	return kvstore.Root(fingerprint, "format 1", string(firstBlock[:]), "")
}

// FindRoot returns the root under which a tenant's prompt, without adapter scales, was migrated.
func (a *Aliases) FindRoot(fingerprint, tenantScope string, tokens []int32) (root kvstore.Hash, found bool) {
	for _, oldFingerprint := range a.Fingerprints {
		oldRoot := kvstore.Root(oldFingerprint, tenantScope, "[]")
		chain := kvstore.NewChain(oldRoot, tokens[:min(len(tokens), kvstore.BlockTokens)], kvstore.BlockTokens)
		if len(chain) > 0 && a.FirstBlocks[digestFirstBlock(chain[0])] {
			return DeriveRoot(fingerprint, chain[0]), true
		}
	}
	return root, false
}
