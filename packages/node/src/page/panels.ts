import { createCopyableValue } from './copy.js'
import {
  createElement,
  createDefinitionList,
  setContent,
  setContentUnlessInUse,
  createNote,
  createTable
} from './dom.js'
import { formatAge, formatNumber, formatDuration, formatBytes, formatLabel, formatTimestamp } from './format.js'
import type { Overview } from '../monitoring/overview.js'

// Other panels display these fields.
const EXCLUDED_STATUS_FIELDS = new Set([
  'height',
  'finalized',
  'syncing',
  'peers',
  'mempool',
  'mempools',
  'queue',
  'state',
  'stateReason',
  'stateSince',
  'blocksBehind',
  'headAgeMs',
  'clockOffsetMs',
  'warnings',
  'behind'
])

// The other fields are placeholders while the node waits for its genesis.
const STARTUP_STATUS_FIELDS = new Set(['network', 'peerId'])

// Hashes, ids and addresses are longer than this, and get a copy button.
const MIN_COPYABLE_LENGTH = 16

const QUEUE_ERROR_STATUSES = new Set(['failed', 'needsAttention'])

/** A node without blocks has no chain either, but its status has no placeholder for the height. */
export function isAwaitingGenesis({ hasChain, status }: Overview): boolean {
  return !hasChain && status.height !== undefined
}

export function renderSummary({ status, peers, bootstrapNodes, now, startedAt }: Overview): void {
  const createCard = (name: string, value: string, detail: string): HTMLElement =>
    createElement('div', 'card', createNote(name), createElement('span', 'figure', value), createNote(detail))
  const inboundCount = peers.filter(({ direction }) => direction === 'inbound').length
  setContent(
    'figures',
    ...(status.height === undefined
      ? []
      : [createCard('Head', formatNumber(status.height), `final up to ${formatNumber(status.finalized)}`)]),
    createCard(
      'Peers',
      formatNumber(status.peers),
      `${inboundCount} in, ${peers.length - inboundCount} out${bootstrapNodes.length === 0 ? '' : `, ${bootstrapNodes.length} bootstrap`}`
    ),
    createCard('Pool', formatNumber(status.mempool), 'transactions waiting'),
    ...Object.entries(status.mempools ?? {}).map(([name, size]) =>
      createCard(`Pool ${name}`, formatNumber(size), 'messages waiting')
    ),
    createCard('Up for', formatDuration(now - startedAt), `since ${formatTimestamp(startedAt)}`)
  )
}

export function renderBlocks({ blocks, now }: Overview): void {
  setContentUnlessInUse(
    'blocks',
    createTable(blocks, [
      { heading: 'Height', kind: 'number', renderCell: ({ height }) => [formatNumber(height)] },
      { heading: 'Hash', kind: 'wide', renderCell: ({ hash }) => [createCopyableValue('block hash', hash)] },
      { heading: 'Txs', kind: 'number', renderCell: ({ txs }) => [formatNumber(txs)] },
      { heading: 'Size', kind: 'number', renderCell: ({ bytes }) => [formatBytes(bytes)] },
      { heading: 'Arrived', kind: 'number', renderCell: ({ at }) => [formatAge(at, now)] }
    ])
  )
}

export function renderQueue({ queue }: Overview): void {
  const getClassName = (status: string, entryCount: number): string =>
    entryCount === 0 ? 'faint' : QUEUE_ERROR_STATUSES.has(status) ? 'bad' : ''
  setContent(
    'queue',
    queue === undefined
      ? createNote('This node has no queue.')
      : createDefinitionList(
          Object.entries(queue).map(([status, entryCount]) => [
            formatLabel(status),
            createElement('b', getClassName(status, entryCount), formatNumber(entryCount))
          ])
        )
  )
}

/** Includes the chain's `statusFields`. */
export function renderIdentity(overview: Overview): void {
  const renderItem = (fieldName: string, item: unknown): HTMLElement =>
    typeof item === 'string' && item.length >= MIN_COPYABLE_LENGTH
      ? createCopyableValue(fieldName === 'addresses' ? 'address' : formatLabel(fieldName).toLowerCase(), item)
      : createElement('div', '', createElement('code', '', typeof item === 'string' ? item : JSON.stringify(item)))
  const fields = Object.entries(overview.status).filter(([name]) =>
    isAwaitingGenesis(overview) ? STARTUP_STATUS_FIELDS.has(name) : !EXCLUDED_STATUS_FIELDS.has(name)
  )
  setContentUnlessInUse(
    'identity',
    createDefinitionList(
      fields.map(([name, value]) => [
        name === 'weight' ? 'Chain weight' : formatLabel(name),
        createElement('div', '', ...[value].flat().map(item => renderItem(name, item)))
      ])
    )
  )
}
