package control

import "sync"

// Hub returns linked nodes for ranks that are goroutines of this process.
func Hub(places []Place) []*Node {
	h := &hub{nodes: make([]*Node, len(places)), ports: make([]port, len(places))}
	for rank := range places {
		h.ports[rank] = port{hub: h, rank: rank, links: map[int]bool{}}
		h.nodes[rank] = newNode(rank, places)
		h.nodes[rank].inProcess = true
		h.nodes[rank].transport = &h.ports[rank]
	}
	return h.nodes
}

type hub struct {
	nodes []*Node
	mu    sync.RWMutex
	ports []port
}

// port is a node's transport in a hub. It delivers on the sender's goroutine.
type port struct {
	hub    *hub
	rank   int
	links  map[int]bool
	closed bool
}

func (p *port) send(to int, m message) {
	p.link(to)
	p.hub.nodes[to].deliver(p.rank, m)
}

func (p *port) link(to int) {
	if p.linked(to) {
		return
	}
	p.hub.mu.Lock()
	peer := &p.hub.ports[to]
	p.links[to], peer.links[p.rank] = true, true
	closed, peerClosed := p.closed, peer.closed
	p.hub.mu.Unlock()
	if peerClosed {
		p.hub.nodes[p.rank].lose(to, p.hub.nodes[to].lastFate())
	}
	if closed {
		p.hub.nodes[to].lose(p.rank, p.hub.nodes[p.rank].lastFate())
	}
}

func (p *port) linked(to int) bool {
	p.hub.mu.RLock()
	defer p.hub.mu.RUnlock()
	return p.links[to]
}

func (p *port) close() {
	p.hub.mu.Lock()
	p.closed = true
	var peers []*Node
	for rank := range p.links {
		peers = append(peers, p.hub.nodes[rank])
	}
	p.hub.mu.Unlock()
	for _, peer := range peers {
		peer.lose(p.rank, p.hub.nodes[p.rank].lastFate())
	}
}
