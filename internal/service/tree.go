package service

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/kvstore"
)

var tiersByDistance = []chat.Source{chat.FromSlot, chat.FromRAM, chat.FromDisk}

// A blockNode is one cached block, in its nearest tier and with its latest expiry.
type blockNode struct {
	hash          kvstore.Hash
	tenant, model string
	source        chat.Source
	expires       time.Time // zero is never
	children      []*blockNode
}

// A blockTree has its first blocks under the zero hash.
type blockTree map[kvstore.Hash]*blockNode

func (t blockTree) getNode(h kvstore.Hash) *blockNode {
	if t[h] == nil {
		t[h] = &blockNode{hash: h}
	}
	return t[h]
}

func (t blockTree) add(parent kvstore.Hash, blocks kvstore.Chain, from blockNode) {
	for _, h := range blocks {
		node := t.getNode(h)
		if node.source == "" {
			node.source, node.model = from.source, from.model
			t.getNode(parent).children = append(t.getNode(parent).children, node)
		}
		if slices.Index(tiersByDistance, from.source) < slices.Index(tiersByDistance, node.source) {
			node.source = from.source
		}
		if from.expires.After(node.expires) {
			node.expires = from.expires
		}
		node.tenant, parent = cmp.Or(node.tenant, from.tenant), h
	}
}

// Tree lists the cached prefixes that v may see, parents first.
// Files that no request has matched since the start are sealed: the owner sees one branch for each first block.
func (s *Service) Tree(v chat.Viewer) []chat.Branch {
	tree, sealed := blockTree{}, map[string]chat.Branch{}
	for _, r := range s.models.listRunners() {
		for _, resident := range r.scheduler.ListResidents() {
			node := blockNode{tenant: resident.Tenant, model: r.info.Name, source: chat.FromSlot}
			if s.options.TTL > 0 {
				node.expires = resident.Used.Add(s.options.TTL)
			}
			tree.add(kvstore.Hash{}, resident.Chain, node)
		}
	}
	for _, l := range s.store.List() {
		node := blockNode{tenant: l.Tenant, model: l.Model, source: chat.FromDisk}
		if l.InRAM {
			node.source = chat.FromRAM
		}
		if !l.NeverExpires() {
			node.expires = l.Expires
		}
		tree.add(l.Parent, l.Blocks, node)
		if l.Sealed && v.Owner {
			branch := sealed[l.Family]
			branch.ID, branch.Model, branch.Source = l.Family[:12], l.Model, chat.FromDisk
			branch.Expires = slices.MaxFunc([]time.Time{branch.Expires, node.expires}, time.Time.Compare)
			branch.Blocks += (l.End - l.Start) / kvstore.BlockTokens
			sealed[l.Family] = branch
		}
	}
	var branches []chat.Branch
	for _, first := range sortChildren(tree.getNode(kvstore.Hash{})) {
		if v.Sees(first.tenant) {
			branches = appendBranches(branches, first, chat.Branch{Tenant: chat.Tenant{Key: first.tenant}.Label()})
		}
	}
	for _, family := range slices.Sorted(maps.Keys(sealed)) {
		if sealed[family].Blocks > 0 {
			branches = append(branches, sealed[family])
		}
	}
	return branches
}

func sortChildren(node *blockNode) []*blockNode {
	slices.SortFunc(node.children, func(a, b *blockNode) int { return slices.Compare(a.hash[:], b.hash[:]) })
	return node.children
}

// appendBranches adds the run of blocks from node that have one tier and about one expiry, then what follows it.
func appendBranches(branches []chat.Branch, node *blockNode, branch chat.Branch) []chat.Branch {
	branch.Model, branch.Source, branch.Expires, branch.Blocks = node.model, node.source, node.expires, 1
	for len(node.children) == 1 {
		child := node.children[0]
		if child.source != branch.Source || child.expires.Sub(branch.Expires).Abs() > time.Second {
			break
		}
		node = child
		branch.Blocks++
	}
	branch.ID = node.hash.String()
	branches = append(branches, branch)
	for _, child := range sortChildren(node) {
		next := chat.Branch{Parent: branch.ID, Tenant: branch.Tenant, Start: branch.Start + branch.Blocks}
		branches = appendBranches(branches, child, next)
	}
	return branches
}
