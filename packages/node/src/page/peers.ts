import { createCopyableValue } from './copy.js'
import { createElement, setContentUnlessInUse, createNote, createTable } from './dom.js'
import { formatAge, formatNumber, formatCount, formatDuration, formatBytes, UNKNOWN } from './format.js'
import type { Overview } from '../monitoring/overview.js'
import type { DomContent } from './dom.js'
import type { PeerRow } from '@chainmesh/node-manager'

// Limits the height of a row.
const MAX_DISPLAYED_REASONS = 3

export function renderPeers({ peers, bootstrapNodes, now }: Overview): void {
  const rows = [...peers.toSorted((a, b) => a.weight - b.weight), ...bootstrapNodes]
  const isBootstrapNode = (row: PeerRow): boolean => bootstrapNodes.includes(row)
  setContentUnlessInUse(
    'peers',
    ...(peers.length === 0 ? [createNote('No peers are connected.')] : []),
    ...(rows.length === 0
      ? []
      : [
          createTable(rows, [
            { heading: 'Peer', kind: 'wide', renderCell: peer => renderPeerIdentity(peer, isBootstrapNode(peer)) },
            { heading: 'Height', kind: 'number', renderCell: ({ height }) => [formatNumber(height)] },
            {
              heading: 'Weight',
              kind: 'number',
              renderCell: peer => [
                isBootstrapNode(peer) ? UNKNOWN : createElement('b', '', `${formatNumber(peer.weight)} ms`)
              ]
            },
            {
              heading: 'Speed',
              kind: 'number',
              renderCell: ({ speed }) => [speed === null ? UNKNOWN : `${formatBytes(speed)}/s`]
            },
            {
              heading: 'Round trip',
              kind: 'number',
              renderCell: ({ roundTripMs }) => [roundTripMs === null ? UNKNOWN : `${formatNumber(roundTripMs)} ms`]
            },
            {
              heading: 'Last asked',
              kind: 'number',
              renderCell: ({ askedAt }) => [askedAt === null ? 'never' : formatAge(askedAt, now)]
            },
            { heading: 'Penalties', kind: 'prose', renderCell: peer => renderPenalties(peer, now) }
          ])
        ])
  )
}

function renderPeerIdentity({ id, address, direction, trusted }: PeerRow, isBootstrapNode: boolean): DomContent[] {
  // The id is on the line above, so the address is displayed without it.
  const addressLine = createCopyableValue('address', address, address.replace(/\/p2p\/\w+$/, ''))
  const tags = [direction, ...(trusted ? ['trusted'] : []), ...(isBootstrapNode ? ['bootstrap node'] : [])]
  return [
    createCopyableValue('peer id', id),
    createElement('div', 'details', addressLine, ...tags.map(tag => createElement('span', 'tag', tag)))
  ]
}

function renderPenalties({ timeouts, errors, changes }: PeerRow, now: number): DomContent[] {
  if (changes.length === 0) return [createElement('span', 'faint', 'None')]
  return [
    createElement('span', 'warn', `${formatCount(timeouts, 'timeout')}, ${formatCount(errors, 'error')}`),
    ...changes
      .slice(-MAX_DISPLAYED_REASONS)
      .reverse()
      .map(({ at, reason }) => createElement('small', '', `${formatAge(at, now)}: `, createElement('bdi', '', reason)))
  ]
}

export function renderDropsAndBans({ bans, drops, now }: Overview): void {
  const createEntry = (peer: string, label: HTMLElement, reason: string): HTMLElement =>
    createElement(
      'div',
      'entry',
      createCopyableValue('peer id', peer),
      label,
      createElement('p', 'faint', createElement('bdi', '', reason))
    )
  const entries = [
    ...bans.map(({ peer, until, reason }) =>
      createEntry(peer, createElement('span', 'bad', `banned for ${formatDuration(until - now)}`), reason)
    ),
    ...drops.map(({ peer, at, by, reason }) =>
      createEntry(peer, createElement('span', '', `${by === 'us' ? 'dropped' : 'left'} ${formatAge(at, now)}`), reason)
    )
  ]
  setContentUnlessInUse('departures', ...(entries.length === 0 ? [createNote('None.')] : entries))
}
