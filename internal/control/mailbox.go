package control

// mailbox names the messages of one team, sender and channel.
type mailbox struct {
	team    uint64
	from    int // world rank
	channel Channel
}

// queue holds unread parcels. It exists only while it has any, or a reader.
type queue struct {
	parcels []Parcel
	reader  chan<- struct{}
}

func (n *Node) queue(box mailbox) *queue {
	q := n.mail[box]
	if q == nil {
		q = &queue{}
		n.mail[box] = q
	}
	return q
}

// post needs n.mu.
func (n *Node) post(box mailbox, p Parcel) {
	q := n.queue(box)
	q.parcels = append(q.parcels, p)
	nudge(q.reader)
}

// take returns the next parcel. If there is none, its arrival will nudge reader.
func (n *Node) take(box mailbox, reader chan<- struct{}) (Parcel, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	q := n.queue(box)
	if len(q.parcels) == 0 {
		q.reader = reader
		return Parcel{}, false
	}
	p := q.parcels[0]
	if q.parcels = q.parcels[1:]; len(q.parcels) == 0 {
		delete(n.mail, box)
	}
	return p, true
}

// dropMail needs n.mu.
func (n *Node) dropMail(of func(team uint64) bool) {
	for box, q := range n.mail {
		if of(box.team) {
			for _, p := range q.parcels {
				p.discard()
			}
			nudge(q.reader)
			delete(n.mail, box)
		}
	}
}

func nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
